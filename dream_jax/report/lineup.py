"""Which runs a report compares, which of them are seeds of one system, and what they logged."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dream_jax.console import warn
from dream_jax.data.sources import SPLITS
from dream_jax.errors import UserError
from dream_jax.evaluation.comparison import names, set_name
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.storage.runs import Run, find_checkpoint

MAX_SYSTEMS = 100  # Every pair is tested and shown.
SCORED = "scored_accuracy"  # The curve of a run whose steps were each scored.
_DEPTH = 4  # A sweep keeps its predictions three folders down.

Systems = dict[str, list[Predictions]]  # Each system's results on one set: one for each seed.


def lineups(given: Sequence[files.PathLike], splits: Mapping[str, str]) -> dict[str, Systems]:
    """The systems on each set. Here and in `splits`, a set is the hash of its questions."""
    runs = {run.folder: run for each in given for run in _one_step_each(_read(each, splits))}
    groups = _seed_groups(list(runs.values()))
    found: dict[str, Systems] = {key: {} for key in splits}
    for name, group in zip(names(groups), groups, strict=True):
        for run in group:
            found[run.metrics["data_hash"]].setdefault(name, []).append(run)
    return found


def _read(given: files.PathLike, splits: Mapping[str, str]) -> Iterator[Predictions]:
    """A predictions folder, or those in it that are named after a split or are of its questions."""
    top = files.as_path(given)
    found = [x for n in range(_DEPTH + 1) for x in files.matching(top, f"{'*/' * n}metrics.json")]
    wanted = [
        path
        for path in found
        if path.parent.name in splits.values()
        or (path.parent.name not in SPLITS and files.read_json(path).get("data_hash") in splits)
    ]
    folders = [path.parent for path in wanted or found]
    for run in map(Predictions.read, [top] if top / "metrics.json" in found else folders or [top]):
        if run.metrics["data_hash"] not in splits:
            raise UserError(
                f"{run.folder} was scored on other questions: {set_name(run)}. Name those in "
                "--data and --split, or evaluate it again."
            )
        yield run


def _one_step_each(runs: Iterator[Predictions]) -> Iterator[Predictions]:
    """Of a run's several steps, the run's own best, or else the last. All make its curve.

    Choosing by these accuracies would flatter the run, and on test it would spoil the figure.
    """
    by_run: dict[Any, dict[int, Predictions]] = defaultdict(dict)
    for run in runs:
        about = run.metrics
        home = about.get("checkpoint", "").rpartition("/checkpoints/")[0] or run.folder
        by_run[home, about["data_hash"], str(about["config"])].setdefault(about.get("step", 0), run)
    for steps in by_run.values():
        chosen = steps[max(steps)]
        if len(steps) > 1:
            with contextlib.suppress(OSError, UserError):
                chosen = steps.get(find_checkpoint(_run_behind(chosen).path).step, chosen)
            curve = [{"step": n, SCORED: steps[n].metrics["accuracy"]} for n in sorted(steps)]
            chosen.metrics[SCORED] = curve
        yield chosen


def _seed_groups(runs: Sequence[Predictions]) -> list[list[Predictions]]:
    """Each group has the runs that differ in nothing but their seed and name, on every set."""
    about, known = [run.metrics for run in runs], list(map(_experiment, runs))

    def fellows(a: int, b: int) -> bool:
        first, second = known[a], known[b]
        if not (first and second) or differences(first, second, ignoring=(SEED, "name")):
            return False
        if first.settings[SEED] != second.settings[SEED]:
            return about[a].get("unfinished") == about[b].get("unfinished")
        is_one_model = about[a].get("checkpoint") == about[b].get("checkpoint")
        return is_one_model and about[a]["data_hash"] != about[b]["data_hash"]

    groups: list[list[int]] = []
    for n in range(len(runs)):
        if group := next((x for x in groups if all(fellows(each, n) for each in x)), None):
            group.append(n)
        else:
            groups.append([n])
        if len(groups) > MAX_SYSTEMS:
            raise UserError(
                f"A report holds up to {MAX_SYSTEMS} systems. Name fewer --predictions."
            )
    return [[runs[n] for n in group] for group in groups]


def _experiment(run: Predictions) -> Experiment | None:
    """None if it is nobody's fellow seed, or if its training data is unknown, as in format 1."""
    if SEED not in run.metrics["config"] or "average_of" in run.metrics:
        return None  # An average has its first member's config.
    experiment = Experiment.read(run.metrics)
    return experiment if experiment.data or "checkpoint" not in run.metrics else None


def _run_behind(predictions: Predictions) -> Run:
    """A run that was copied from another machine usually has its predictions inside it."""
    path = files.as_path(predictions.metrics["checkpoint"]).parent.parent
    around = Run((predictions.folder or path).parent)
    return around if around.path.name == path.name and around.metrics_file.exists() else Run(path)


def logged(predictions: Predictions) -> list[dict[str, Any]]:
    """The log of the run behind the predictions, if it can be found, and its scored steps."""
    log = []
    if "checkpoint" in predictions.metrics and "average_of" not in predictions.metrics:
        try:
            log = _run_behind(predictions).metrics()
        except (OSError, UserError) as error:
            warn(f"{predictions.name} has no training curves. {error}")
    return log + predictions.metrics.get(SCORED, [])
