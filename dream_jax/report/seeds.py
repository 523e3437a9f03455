"""Which predictions are seeds of one system."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from etils import epath

from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report.curves import run_behind
from dream_jax.storage.experiment import SEED, Experiment, differences


def seed_groups(runs: Sequence[Predictions], folders: Sequence[epath.Path]) -> Iterator[list[int]]:
    """The places of the runs that differ in nothing but their seed and name."""
    known = list(map(_experiment, runs, folders))
    unfinished = [bool(run.metrics.get("unfinished")) for run in runs]

    def alike(a: int, b: int) -> bool:
        first, second = known[a], known[b]
        if not (first and second) or unfinished[a] != unfinished[b]:
            return False
        return not differences(first, second, ignoring=(SEED, "name"))

    waiting = list(range(len(runs)))
    while waiting:
        group = waiting[:1]
        for n in waiting[1:]:
            if all(alike(each, n) for each in group):
                group.append(n)
        waiting = [n for n in waiting if n not in group]
        seeds = {n: runs[n].metrics["config"].get(SEED) for n in group}
        if len(set(seeds.values())) == len(group):
            yield group
            continue
        # A seed comes twice, so these are several steps of each run, and a step is a system.
        for step in dict.fromkeys(runs[n].metrics.get("step") for n in group):
            at_step = [n for n in group if runs[n].metrics.get("step") == step]
            distinct = len({seeds[n] for n in at_step}) == len(at_step)
            yield from [at_step] if distinct else ([n] for n in at_step)


def _experiment(run: Predictions, folder: epath.Path) -> Experiment | None:
    """None if it is nobody's fellow seed, or if that cannot be known."""
    if SEED not in run.metrics["config"] or "average_of" in run.metrics:
        return None  # An average has its first member's config.
    experiment = Experiment.read(run.metrics)
    if experiment.data or "checkpoint" not in run.metrics:
        return experiment
    # Predictions of format 1 left the training data's hashes to their run's record.
    with contextlib.suppress(OSError, UserError):
        trained = Experiment.read(run_behind(run, folder).record())
        if trained.settings[SEED] == experiment.settings[SEED]:
            return dataclasses.replace(experiment, data=trained.data)
    return None
