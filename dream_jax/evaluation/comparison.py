"""How results compare. Every table of accuracies, in any format, only shows what is found here."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dream_jax.data.types import leaders
from dream_jax.evaluation import statistics
from dream_jax.evaluation.predictions import Prediction, Predictions
from dream_jax.evaluation.statistics import LEVEL, Gap
from dream_jax.evaluation.tables import Cell, Number, Table

SPREAD = "Over several seeds, an accuracy is their mean, with their standard deviation."
TEST = (
    f"p < {LEVEL} in an exact test that is paired over dialogues, with Holm's correction for the "
    "number of pairs. Tests and intervals allow for the choice of questions, not of seeds."
)
_NOTES = {
    "Trained on": "Trained on counts the questions whose dialogue a system has trained on.",
    "Unseen (%)": "Unseen is the accuracy on the others.",
    "Ties": "Ties counts the questions on which options shared the top score, in any seed.",
    "Cut": "Cut counts those whose dialogue was too long to read whole.",
    "Blank": "Blank counts those left unanswered, which are wrong.",
}
# What a table counts, and the report's page lists.
FLAGS: dict[str, Callable[[Prediction], bool | None]] = {
    "ties": lambda row: not row.blank and len(leaders(row.scores)) > 1,
    "truncated": lambda row: row.truncated,
    "blank": lambda row: row.blank,
    "trained_on": lambda row: row.seen,
}


def flagged(runs: Sequence[Predictions], flag: str) -> list[int]:
    """The places of the questions that have this flag in any of the runs."""
    return sorted({n for run in runs for n, row in enumerate(run.rows) if FLAGS[flag](row)})


def _hits(runs: Sequence[Predictions], places: Sequence[int]) -> np.ndarray:
    return np.array([[x.rows[n].prediction == x.rows[n].label for n in places] for x in runs])


def over_seeds(runs: Sequence[Predictions], places: Sequence[int]) -> dict[str, Any]:
    right, dialogues = _hits(runs, places), [runs[0].rows[n].dialogue_id for n in places]
    return {
        "accuracy": float(right.mean()),
        "interval": statistics.accuracy_interval(right.mean(0), dialogues),
        "deviation": float(right.mean(1).std(ddof=1)) if len(right) > 1 else None,
    }


def percent(share: float | None, deviation: float | None = None, marked: bool = False) -> Cell:
    return "" if share is None else Number(100 * share, deviation and 100 * deviation, marked)


def between(interval: Sequence[float] | None) -> Cell:
    return Number(100 * interval[0], high=100 * interval[1]) if interval else ""


def one_or_each(cells: Sequence[Cell], separator: str) -> Cell:
    return cells[0] if len(set(cells)) == 1 else separator.join(map(str, cells))


def _counted(count: int) -> Cell:
    return Number(count, form=",") if count else ""


@dataclass
class Standing:
    """One system's figures over its seeds."""

    accuracies: list[float | None]
    steps: list[int | None]
    unfinished: bool
    ties: int
    truncated: int
    blank: int
    trained_on: int | None  # None if it is unknown.
    questions: int | None = None  # That have a label.
    correct: int = 0  # Over all seeds.
    mean: float | None = None  # None if a seed diverged, since the others would flatter it.
    deviation: float | None = None
    interval: tuple[float, float] | None = None
    unseen: dict[str, Any] | None = None  # None if that part is unknown, or empty, or the whole.

    @classmethod
    def of(cls, seeds: Sequence[Predictions | None]) -> "Standing":
        runs, about = [x for x in seeds if x], [x.metrics if x else {} for x in seeds]
        accuracies, steps = [x.get("accuracy") for x in about], [x.get("step") for x in about]
        counts: dict[str, Any] = {flag: len(flagged(runs, flag)) for flag in FLAGS}
        own = cls(accuracies, steps, any(x.get("unfinished") for x in about), **counts)
        own.questions = runs[0].metrics["labelled"] if runs else None
        own.correct = sum(run.metrics["correct"] for run in runs)
        if any(run.metrics.get("trained_on") is None for run in runs):
            own.trained_on = None
        if None not in accuracies:
            labelled = {n for n, row in enumerate(runs[0].rows) if row.label is not None}
            own.mean, own.interval, own.deviation = over_seeds(runs, sorted(labelled)).values()
            if own.trained_on and (new := sorted(labelled - set(flagged(runs, "trained_on")))):
                own.unseen = {"accuracy": float(_hits(runs, new).mean()), "count": len(new)}
        return own

    @property
    def ranked_seeds(self) -> list[int]:
        """The places of those that did not diverge, best first."""
        scored = {n: each for n, each in enumerate(self.accuracies) if each is not None}
        return sorted(scored, key=lambda n: -scored[n])


@dataclass(frozen=True)
class Comparison:
    standings: dict[str, Standing]
    runs: dict[str, list[Predictions]]  # Those that did not diverge.
    ranked: list[str]  # The systems that have a mean, best first.
    best: str | None
    reference: str  # Whom a star compares with.
    questions: int
    pairs: dict[tuple[str, str], Gap]  # The first less the second.

    def gap(self, name: str) -> Gap | None:
        return self.pairs.get((name, self.reference))

    def cells(self, name: str) -> dict[str, Cell]:
        own, gap = self.standings[name], self.gap(name)
        tested = gap or self.pairs.get((self.reference, name))
        accuracy = percent(own.mean, own.deviation, bool(tested and tested.significant))
        seeds = ["diverged" if x is None else str(percent(x)) for x in own.accuracies]
        steps = [Number(step, form="d") for step in own.steps if step]
        return {
            "Accuracy (%)": accuracy or "diverged",
            "95% interval": between(own.interval),
            "Seeds": _counted(len(seeds)) if len(seeds) > 1 else "",
            "Each seed": ", ".join(seeds) if len(seeds) > 1 else "",
            "Step": one_or_each(steps, ", "),
            "Gap": percent(gap.difference) if gap else "",
            "Gap's interval": between(gap.interval if gap else None),
            "p": Number(gap.p_value, form=".2g") if gap else "",
            "Trained on": "unknown" if own.trained_on is None else Number(own.trained_on, form=","),
            "Unseen (%)": percent(own.unseen["accuracy"] if own.unseen else None),
            "Ties": _counted(own.ties),
            "Cut": _counted(own.truncated),
            "Blank": _counted(own.blank),
        }

    def table(self, first: str, order: Sequence[str] = (), without: str = "Seeds") -> Table:
        """Every column that tells something. `first` is the title of the names."""
        rows = Table.of([{first: x, **self.cells(x), without: ""} for x in order or self.runs]).rows
        notes = [f"Accuracy is over {self.questions:,} questions."]
        if any(len(runs) > 1 for runs in self.runs.values()):
            notes.append(SPREAD)
        if self.pairs:
            notes.append(f"A star marks a gap from {self.reference} with {TEST}")
        return Table(rows, " ".join([*notes, *(_NOTES[x] for x in _NOTES if x in rows[0])]))


def compare(
    systems: Mapping[str, Sequence[Predictions | None]], against: str = "", every_pair: bool = False
) -> Comparison:
    """Each system has an entry for each seed, on the same questions. None is one that diverged.

    Each is tested against the best, or the one that is named, or against every other.
    """
    standings = {name: Standing.of(seeds) for name, seeds in systems.items()}
    runs = {name: [run for run in seeds if run] for name, seeds in systems.items()}
    means = {name: each.mean for name, each in standings.items() if each.mean is not None}
    ranked = sorted(means, key=lambda name: -means[name])
    best = next(iter(ranked), None)
    reference = against or best or ""
    pairs = [(name, reference) for name in ranked if reference in means and name != reference]
    if every_pair:
        pairs = list(itertools.combinations(ranked, 2))
    rows = next((held[0].rows for held in runs.values() if held), [])
    places = [n for n, row in enumerate(rows) if row.label is not None]
    _, dialogues = np.unique([rows[n].dialogue_id for n in places], return_inverse=True)
    shares = {name: _hits(runs[name], places).mean(0) for name in ranked}
    gaps = {(a, b): statistics.compare(shares[a], shares[b], dialogues) for a, b in pairs}
    for pair, p in zip(pairs, statistics.holm([x.p_value for x in gaps.values()]), strict=True):
        gaps[pair] = gaps[pair]._replace(p_value=p)
    return Comparison(standings, runs, ranked, best, reference, len(places), gaps)


def summary(results: Sequence[Predictions]) -> str:
    """What a command prints: a row for each result, whatever its questions."""
    rows: list[dict[str, Cell]] = []
    notes, several_sets = [], len(set(map(set_name, results))) > 1
    for name, result in zip(names([[each] for each in results]), results, strict=True):
        own, about = Standing.of([result]), result.metrics
        unseen = "{accuracy:.1%} ({correct}/{labelled})"
        row = {
            "system": name,
            "step": own.steps[0] or "",
            "data": set_name(result) if several_sets else "",
            "accuracy": f"{own.mean:.1%}" if own.interval else "-",
            "95% interval": "{:.1%} to {:.1%}".format(*own.interval) if own.interval else "-",
            "correct": f"{own.correct}/{own.questions}" if own.interval else "-",
            "trained on": "unknown" if own.trained_on is None else own.trained_on,
            "unseen": unseen.format_map(about["unseen"]) if own.unseen else "",
            "questions": about["count"],
            "ties": own.ties,
            "truncated": own.truncated,
            "blank": own.blank or "",
        }
        rows.append({title: str(cell) for title, cell in row.items()})
        if "order_dependent" in about:
            count = "{order_dependent} of {count} answers".format_map(about)
            notes.append(
                f"{name}: {count} would depend on the order of the options without rotations."
            )
    return "\n".join([Table.of(rows).markdown(), *notes])


def set_name(result: Predictions) -> str:
    return " ".join(filter(None, [result.metrics["data"], result.metrics.get("split")]))


def names(systems: Sequence[Sequence[Predictions]]) -> list[str]:
    """The name of each system, given its results. Namesakes gain what tells them apart.

    A system has one name on every set, and no two systems share one.
    """
    named = list(map(_shared_name, systems))
    sets = [{run.metrics["data_hash"] for run in runs} for runs in systems]
    kinds = [_kind(runs[0]) for runs in systems]
    for clue in ("run", "step", "folder", "place"):
        parts = [_common([_origin(x, n)[clue] for x in runs]) for n, runs in enumerate(systems)]
        before = list(named)
        for n, name in enumerate(before):
            namesakes = [k for k, other in enumerate(before) if other == name]
            if clue in ("folder", "place"):  # These differ for one system on two sets.
                namesakes = [k for k in namesakes if sets[k] & sets[n] or kinds[k] != kinds[n]]
            rivals = [parts[k] for k in namesakes]
            mark = "/".join(part for part in parts[n] if not all(part in each for each in rivals))
            named[n] = name if mark in ("", name) else f"{name} ({mark})"
    return named


def _shared_name(runs: Sequence[Predictions]) -> str:
    """The words that all begin with: `cpu` for `cpu-seed0` and `cpu-seed1`."""
    words = zip(*(re.split(r"(?=[\W_])", run.name) for run in runs), strict=False)
    shared = "".join(x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, words))
    name = shared or runs[0].metrics["config"].get("base") or runs[0].name
    return f"{name} [unfinished]" if runs[0].metrics.get("unfinished") else name


def _kind(run: Predictions) -> object:
    """Shots come from the set that is scored."""
    members = [each["name"] for each in run.metrics.get("members", [])]
    return run.metrics["config"] | {"model.shots_from": None}, members


def _origin(run: Predictions, place: int) -> dict[str, list[str]]:
    return {
        "run": run.metrics.get("checkpoint", "").split("/")[:-2],
        "step": [f"step {run.metrics['step']}"] if run.metrics.get("step") else [],
        "folder": [x for x in str(run.folder or "").split("/") if x != run.metrics.get("split")],
        "place": [str(place + 1)],
    }


def _common(lists: Sequence[Sequence[str]]) -> list[str]:
    return [part for part in lists[0] if all(part in each for each in lists)]
