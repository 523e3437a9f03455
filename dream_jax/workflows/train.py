"""Trains any system into a run folder."""

import contextlib
import functools
from collections.abc import Callable

from dream_jax import systems
from dream_jax.config import Config, flatten
from dream_jax.data import sources
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import accuracy
from dream_jax.knowledge import resources
from dream_jax.nn.learner import Neural
from dream_jax.storage import files, locking, runs
from dream_jax.training import distributed
from dream_jax.workflows.training_data import load_training_data


def train(config: Config, data: files.PathLike, workdir: files.PathLike) -> bool:
    """Starts or resumes the run in `workdir`. Returns false if a signal stopped it early."""
    run = runs.Run(workdir)
    config = distributed.together(lambda: run.settings_for(config, distributed.say))
    kind = systems.kind_of(config)
    distributed.check_same_everywhere("the config", flatten(config))
    loaded, hashes = distributed.together(lambda: load_training_data(config, data))
    distributed.check_same_everywhere("the data", hashes)
    if not loaded.dev:
        distributed.say(f"{data} has no dev split, so the latest step counts as the best.")

    with contextlib.ExitStack() as stack:
        distributed.by_leader(lambda: stack.enter_context(locking.exclusive(run.path)))
        distributed.check_shared(run.path)
        distributed.together(lambda: run.check_same_recipe(config, hashes))
        record = functools.partial(run.write_record, config, sources.data_name(data), hashes)
        if isinstance(kind, Neural):
            from dream_jax.training.loop import Trainer  # Imports Flax and Orbax.

            baseline = systems.load("dsw").answer
            trainer = distributed.together(lambda: Trainer(kind, config, run, loaded, baseline))
            distributed.by_leader(lambda: record(horizon=trainer.horizon))
            if not trainer.fit():
                return False
        else:
            distributed.by_leader(lambda: _fit_in_one_go(kind, config, run, loaded, record))
        distributed.by_leader(run.mark_finished)
        return True


def _fit_in_one_go(
    kind: systems.Classical,
    config: Config,
    run: runs.Run,
    data: TrainingData,
    record: Callable[[], None],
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
    record()  # Only now, so that a mistyped resource does not claim the folder.
    system = systems.classical(kind, config, knowledge, fitted, {})
    dev_accuracy = accuracy(data.dev, system.answer(data.dev)) if data.dev else None
    run.save_without_arrays(
        runs.checkpoint_info(config, 0, dev_accuracy),
        fitted | {"resources": system.provenance["resources"]},
        {f"{name}.npz": resource.path for name, resource in knowledge.items()},
    )
    if dev_accuracy is not None:
        distributed.say(f"Dev accuracy {dev_accuracy:.1%}, on {len(data.dev):,} questions.")
    for name, dev in data.other_dev.items():
        share = accuracy(dev, system.answer(dev))
        distributed.say(f"Dev accuracy {share:.1%}, on {len(dev):,} questions of {name}.")
