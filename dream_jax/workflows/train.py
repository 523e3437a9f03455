"""Trains any system into a run folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from dream_jax import systems
from dream_jax.config import Config, flatten, unflatten
from dream_jax.configs import resuming
from dream_jax.data import sources
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import accuracy
from dream_jax.errors import DivergedError, Stopped
from dream_jax.evaluation.exposure import Exposure, check_no_leak, is_leak
from dream_jax.evaluation.predictions import merged
from dream_jax.knowledge import resources
from dream_jax.storage import files, locking, runs
from dream_jax.storage.experiment import Experiment, content
from dream_jax.training import distributed
from dream_jax.training.distributed import by_leader, say, together
from dream_jax.training.watch import Watch
from dream_jax.workflows.dependencies import experiment_of, exposure_of
from dream_jax.workflows.training_data import Loaded, load_training_data, read_teachers


def train(config: Config, data: sources.Data, workdir: files.PathLike) -> bool:
    """Starts or resumes the run in `workdir`. Returns false if a signal stopped it early."""
    run, config = runs.Run(workdir), unflatten(flatten(config))  # Checks a hand-made config.
    config = resuming_config(config, run)
    try:
        train_to_end(config, data, run, together(lambda: load_training_data(config, data)))
    except Stopped:
        return False
    return True


def train_to_end(
    config: Config, data: sources.Data, run: runs.Run, read: Loaded, spare: Any = None
) -> None:
    """Starts or resumes the run. A signal raises `Stopped`. `spare` is the runner's."""
    kind = systems.kind_of(config)
    together(run.has_begun)
    distributed.check_same_everywhere("the config", flatten(config))
    loaded, hashes = read
    distributed.check_same_everywhere("the data", hashes)

    def record(**progress: int) -> None:
        """Comes once the system is built, so that a mistyped name does not claim the folder."""
        run.write_record(experiment, sources.data_name(data), **progress)
        files.write_bytes(run.seen_file, seen.to_bytes())

    with contextlib.ExitStack() as stack:
        by_leader(lambda: stack.enter_context(locking.exclusive(run.path)))
        distributed.check_shared(run.path)
        experiment = together(lambda: resumed(config, hashes, run))
        if together(run.has_results):
            seen = together(lambda: Exposure.read(run.path))
        else:
            seen = together(lambda: exposure_after(config, data, loaded, experiment))
        loaded = _with_fair_dev(loaded, data, seen)
        if isinstance(kind, systems.Neural):
            from dream_jax.training.loop import Trainer  # Imports Flax and Orbax.

            baseline = systems.load("dsw").answer
            trainer = together(lambda: Trainer(kind, config, run, loaded, baseline, spare))
            by_leader(lambda: record(horizon=trainer.horizon))
        with Watch("train", config, run.path) as watch:
            try:
                if isinstance(kind, systems.Neural):
                    trainer.fit(watch)
                else:
                    by_leader(lambda: _fit_in_one_go(kind, config, run, loaded, record, watch))
            except DivergedError as error:
                if distributed.is_leader() and run.record_file.exists():
                    run.mark(diverged=str(error))
                raise
            by_leader(lambda: run.mark(finished=True))


def exposure_after(
    config: Config, data: sources.Data, loaded: TrainingData, experiment: Experiment
) -> Exposure:
    """What a new run will have trained on. It may not learn from one that has seen its dev."""
    if not (isinstance(kind := systems.kind_of(config), systems.Neural) or kind.fit):
        return Exposure()
    if config.hide_dialogue:  # Its questions and their answers are learned all the same.
        loaded = load_training_data(dataclasses.replace(config, hide_dialogue=False), data)[0]
    start = runs.find_checkpoint(config.train.init_from) if config.train.init_from else None
    parents = {f"config.train.init_from={config.train.init_from}": exposure_of(experiment, start)}
    parents |= {f"the teacher {x.folder}": x.trained for x in read_teachers(config.train)}
    for who, parent in parents.items():
        cure = "Train that without them, or give data with another dev split."
        check_no_leak(parent.holds(loaded.dev, exactly=True), "Choosing on dev", who, cure)
    return merged([Exposure.of(loaded.train), *parents.values()])


def _with_fair_dev(loaded: TrainingData, data: sources.Data, seen: Exposure) -> TrainingData:
    """The best step is not chosen on questions that the data's own training split gives away."""
    name, dev = sources.data_name(data), loaded.dev
    if is_leak(copied := seen.holds(sources.dev_questions(data), exactly=True)):
        say(f"{sum(copied):,} dev questions of {name} are trained on, so they choose no step.")
        dev = [question for question, is_copy in zip(dev, copied, strict=True) if not is_copy]
    if not dev:
        say(f"{name} has no dev questions, so the latest step counts as the best.")
    return dataclasses.replace(loaded, dev=dev)


def resuming_config(config: Config, run: runs.Run) -> Config:
    has_results = run.has_begun() and run.has_results()
    return resuming(config, run.experiment().settings) if has_results else config


def resumed(config: Config, hashes: Mapping[str, str], run: runs.Run) -> Experiment:
    """The experiment that training would record. Refuses if the folder holds another."""
    # What is missing by now is not needed: `train.init_from` may hold a whole backbone.
    now = experiment_of(config, hashes, missing_ok=True)
    if not run.has_begun():
        return now
    if not run.has_results():  # So a plug-in that failed at once can be mended, and run again.
        mended = ["plugins", content("plugins"), *config.plugin_keys]
        run.check_same(now, [*mended, content("train.init_from")])
        return now
    # The run that it started from may have gone on since, and so may a model on the hub. Its
    # checkpoints keep to what they began with.
    models = now.resources.keys() & {"model.backbone", "knowledge.vectors"}
    on_hub = [key for key in models if not files.as_path(config[key]).exists()]
    run.check_same(now, [content(key) for key in ("train.init_from", *on_hub)])
    return dataclasses.replace(now, resources=run.experiment().resources)


def _fit_in_one_go(
    kind: systems.Classical,
    config: Config,
    run: runs.Run,
    data: TrainingData,
    record: Callable[[], None],
    watch: Watch,
) -> None:
    if run.step_folders():
        runs.find_checkpoint(run.path)  # Refuses if it is damaged.
        return
    knowledge, fitted = resources.from_sources(config, kind.knowledge), {}
    if kind.fit:
        fitted = kind.fit(config, knowledge, data.epoch(0))
    if "importance" in fitted:
        shares = ", ".join(f"{group} {share:.0%}" for group, share in fitted["importance"].items())
        say(f"Each feature group's share of the gain: {shares}.")
    record()
    system = systems.classical(kind, config, knowledge, fitted, {})
    dev_accuracy = accuracy(data.dev, system.answer(data.dev)) if data.dev else None
    run.save_without_arrays(
        runs.checkpoint_info(run.experiment(), 0, dev_accuracy),
        fitted | {"resources": system.provenance["resources"]},
        {f"{name}.npz": resource.path for name, resource in knowledge.items()},
    )
    if dev_accuracy is not None:
        watch.record({"step": 0, "dev_accuracy": dev_accuracy, "dev_count": len(data.dev)})
        say(f"Dev accuracy {dev_accuracy:.1%}, on {len(data.dev):,} questions.")
    for name, dev in data.other_dev.items():
        share = accuracy(dev, system.answer(dev))
        say(f"Dev accuracy {share:.1%}, on {len(dev):,} questions of {name}.")
