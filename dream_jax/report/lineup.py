"""Which runs a report compares, which of them are seeds of one system, and what they logged."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.evaluation.comparison import names
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.storage.runs import Run

MAX_SYSTEMS = 100  # Every pair is tested and shown.
_DEPTH = 4  # A sweep keeps its predictions three folders down.


@dataclasses.dataclass(frozen=True)
class Lineup:
    runs: dict[str, Predictions]
    members: dict[str, list[str]]  # The names of each system's runs: one for each seed.

    @classmethod
    def read(cls, given: Sequence[files.PathLike], split: str, data_hash: str) -> "Lineup":
        paths = dict.fromkeys(path for each in given for path in _folders(each, split, data_hash))
        runs = list(map(Predictions.read, paths))
        for run in runs:
            if run.metrics["data_hash"] != data_hash:
                keys = filter(run.metrics.get, ("data", "split"))
                flags = " ".join(f"--{key}={run.metrics[key]}" for key in keys)
                raise UserError(
                    f"{run.folder} was scored on other questions: {flags}. Give the same here, or "
                    "evaluate it again."
                )
        groups = list(itertools.islice(_seed_groups(runs), MAX_SYSTEMS + 1))
        if len(groups) > MAX_SYSTEMS:
            raise UserError(
                f"A report holds up to {MAX_SYSTEMS} systems, and these are more. "
                "Name fewer folders in --predictions."
            )
        own = names([[run] for run in runs])
        shared = names([[runs[n] for n in group] for group in groups])
        members = {name: [own[n] for n in held] for name, held in zip(shared, groups, strict=True)}
        return cls(dict(zip(own, runs, strict=True)), members)

    @property
    def systems(self) -> dict[str, list[Predictions]]:
        return {name: [self.runs[run] for run in held] for name, held in self.members.items()}


def _folders(given: files.PathLike, split: str, data_hash: str) -> list[epath.Path]:
    """A predictions folder, or those in it: named after the split, or else on these questions."""
    folder = files.as_path(given)
    if (folder / "metrics.json").exists() or not folder.is_dir():
        return [folder]
    found = [p for n in range(1, _DEPTH + 1) for p in folder.glob(f"{'*/' * n}metrics.json")]
    chosen = [path for path in found if path.parent.name == split] or [
        path for path in found if files.read_json(path).get("data_hash") == data_hash
    ]
    return sorted((path.parent for path in chosen or found), key=lambda p: p.parts) or [folder]


def _seed_groups(runs: Sequence[Predictions]) -> Iterator[list[int]]:
    """The places of the runs that differ in nothing but their seed and name."""
    known = list(map(_experiment, runs))
    seeds = [run.metrics["config"].get(SEED) for run in runs]

    def alike(a: int, b: int) -> bool:
        first, second = known[a], known[b]
        same_state = runs[a].metrics.get("unfinished") == runs[b].metrics.get("unfinished")
        return bool(
            first and second and same_state and not differences(first, second, (SEED, "name"))
        )

    def each_once(places: Sequence[int]) -> bool:
        return len({seeds[n] for n in places}) == len(places)

    waiting = list(range(len(runs)))
    while waiting:
        group = waiting[:1]
        for n in waiting[1:]:
            if all(alike(each, n) for each in group):
                group.append(n)
        waiting = [n for n in waiting if n not in group]
        if each_once(group):
            yield group
            continue
        # A seed comes twice, so these are several steps of each run, and a step is a system.
        for step in dict.fromkeys(runs[n].metrics.get("step") for n in group):
            at_step = [n for n in group if runs[n].metrics.get("step") == step]
            yield from [at_step] if each_once(at_step) else ([n] for n in at_step)


def _experiment(run: Predictions) -> Experiment | None:
    """None if it is nobody's fellow seed, or if that cannot be known."""
    if SEED not in run.metrics["config"] or "average_of" in run.metrics:
        return None  # An average has its first member's config.
    experiment = Experiment.read(run.metrics)
    if experiment.data or "checkpoint" not in run.metrics:
        return experiment
    # Predictions of format 1 left the training data's hashes to their run's record.
    with contextlib.suppress(OSError, UserError):
        trained = _run_behind(run).experiment()
        if trained.settings[SEED] == experiment.settings[SEED]:
            return dataclasses.replace(experiment, data=trained.data)
    return None


def _run_behind(predictions: Predictions) -> Run:
    """A run that was copied from another machine usually has its predictions inside it."""
    path = files.as_path(predictions.metrics["checkpoint"]).parent.parent
    around = Run((predictions.folder or path).parent)
    return around if around.path.name == path.name and around.metrics_file.exists() else Run(path)


def logged(predictions: Predictions) -> list[dict[str, Any]]:
    """The log of the run behind the predictions, if it can be found."""
    if "checkpoint" not in predictions.metrics or "average_of" in predictions.metrics:
        return []
    try:
        return _run_behind(predictions).metrics()
    except (OSError, UserError) as error:
        warn(f"{predictions.name} has no training curves. {error}")
        return []
