"""Trains any system into a run folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

from dream_jax import systems
from dream_jax.config import Config, flatten, unflatten
from dream_jax.data import sources
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import accuracy, extra_hash
from dream_jax.errors import DivergedError, Stopped
from dream_jax.knowledge import resources
from dream_jax.nn.learner import Neural
from dream_jax.storage import files, locking, runs
from dream_jax.storage.experiment import COLUMNS, Experiment, content
from dream_jax.training import distributed
from dream_jax.training.watching import Watch
from dream_jax.workflows.dependencies import experiment_of
from dream_jax.workflows.training_data import load_training_data


def train(config: Config, data: sources.Data, workdir: files.PathLike) -> bool:
    """Starts or resumes the run in `workdir`. Returns false if a signal stopped it early.

    `data` is what `--data` takes, a list of questions, or such lists under `train` and `dev`.
    """
    try:
        train_to_end(config, data, workdir)
    except Stopped:
        return False
    return True


def train_to_end(config: Config, data: sources.Data, workdir: files.PathLike) -> None:
    """`train` for a command, which a signal must end too: it raises `Stopped`."""
    run, config = runs.Run(workdir), unflatten(flatten(config))  # Checks a hand-made config.
    kind = systems.kind_of(config)
    distributed.together(run.has_begun)
    distributed.check_same_everywhere("the config", flatten(config))
    loaded, hashes = distributed.together(lambda: read_data(config, data))
    distributed.check_same_everywhere("the data", hashes)
    if not loaded.dev:
        name = sources.data_name(data)
        distributed.say(f"{name} has no dev questions, so the latest step counts as the best.")

    def record(**progress: int) -> None:
        """Comes once the system is built, so that a mistyped name does not claim the folder."""
        # What is missing by now is not needed: `train.init_from` may hold a whole backbone.
        experiment = _resumed(config, hashes, run) or experiment_of(config, hashes, missing_ok=True)
        run.write_record(experiment, sources.data_name(data), **progress)

    with contextlib.ExitStack() as stack:
        distributed.by_leader(lambda: stack.enter_context(locking.exclusive(run.path)))
        distributed.check_shared(run.path)
        distributed.by_leader(lambda: _resumed(config, hashes, run))
        if isinstance(kind, Neural):
            from dream_jax.training.loop import Trainer  # Imports Flax and Orbax.

            baseline = systems.load("dsw").answer
            trainer = distributed.together(lambda: Trainer(kind, config, run, loaded, baseline))
            distributed.by_leader(lambda: record(horizon=trainer.horizon))
        with Watch("train", config, run.path) as watch:
            try:
                if isinstance(kind, Neural):
                    trainer.fit(watch)
                else:
                    distributed.by_leader(
                        lambda: _fit_in_one_go(kind, config, run, loaded, record, watch)
                    )
            except DivergedError as error:
                if distributed.is_leader() and run.record_file.exists():
                    run.mark(diverged=str(error))
                raise
            distributed.by_leader(lambda: run.mark(finished=True))


def read_data(config: Config, data: sources.Data) -> tuple[TrainingData, dict[str, str]]:
    """A plug-in may read the files' other columns, so with one those count too."""
    loaded, hashes = load_training_data(config, data)
    asked = [*loaded.train, *loaded.dev]
    if Experiment.of(config).settings["plugins"] and any(each.extra for each in asked):
        hashes[COLUMNS] = extra_hash(asked)
    return loaded, hashes


def _resumed(config: Config, hashes: Mapping[str, str], run: runs.Run) -> Experiment | None:
    """None for a new run. Refuses if the folder holds another experiment."""
    if not run.has_begun():
        return None
    now, before = experiment_of(config, hashes, missing_ok=True), run.experiment()
    if not run.has_results():  # So a plug-in that failed at once can be mended, and run again.
        run.check_same(now, ["plugins", *config.plugin_keys, content("train.init_from")])
        return now
    # The run that it started from may have gone on since, and so may a model on the hub. Its
    # checkpoints keep to what they began with.
    models = now.resources.keys() & {"model.backbone", "knowledge.vectors"}
    on_hub = [key for key in models if not files.as_path(config[key]).exists()]
    run.check_same(now, [content(key) for key in ("train.init_from", *on_hub)])
    return dataclasses.replace(now, resources=before.resources)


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
        distributed.say(f"Each feature group's share of the gain: {shares}.")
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
        distributed.say(f"Dev accuracy {dev_accuracy:.1%}, on {len(data.dev):,} questions.")
    for name, dev in data.other_dev.items():
        share = accuracy(dev, system.answer(dev))
        distributed.say(f"Dev accuracy {share:.1%}, on {len(dev):,} questions of {name}.")
