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
    "Step": "Step is the checkpoint that was scored.",
    "Unseen (%)": "Unseen is the accuracy on dialogues that do not recur in training.",
    "Ties": "Ties counts the questions on which options shared the top score, in any seed.",
    "Cut": "Cut counts the questions whose dialogue was too long to read whole.",
}

# What a table counts, and the report's page lists.
FLAGS: dict[str, Callable[[Prediction], bool]] = {
    "ties": lambda row: len(leaders(row.scores)) > 1,
    "truncated": lambda row: row.truncated,
}


def flagged(runs: Sequence[Predictions], flag: str) -> list[int]:
    """The places of the questions that have this flag in any of the runs."""
    return sorted({n for run in runs for n, row in enumerate(run.rows) if FLAGS[flag](row)})


def hits(runs: Sequence[Predictions], places: Sequence[int]) -> np.ndarray:
    """For each run, whether it answers each of these questions right."""
    return np.array([[x.rows[n].prediction == x.rows[n].label for n in places] for x in runs])


def over_seeds(runs: Sequence[Predictions], places: Sequence[int]) -> dict[str, Any]:
    right, dialogues = hits(runs, places), [runs[0].rows[n].dialogue_id for n in places]
    return {
        "accuracy": float(right.mean()),
        "interval": statistics.accuracy_interval(right.mean(0), dialogues),
        "deviation": float(right.mean(1).std(ddof=1)) if len(right) > 1 else None,
    }


def _labelled(run: Predictions) -> list[int]:
    return [n for n, row in enumerate(run.rows) if row.label is not None]


def percent(share: float | None, deviation: float | None = None, marked: bool = False) -> Cell:
    return "" if share is None else Number(100 * share, deviation and 100 * deviation, marked)


def between(interval: Sequence[float] | None, form: str = "z.1f") -> Cell:
    return Number(100 * interval[0], high=100 * interval[1], form=form) if interval else ""


def counted(count: int) -> Cell:
    return Number(count, form=",") if count else ""


@dataclass(frozen=True)
class Standing:
    """One system's figures over its seeds. If one diverged there is no mean, since that of the
    others would flatter it."""

    accuracies: list[float | None]
    steps: list[int | None]
    questions: int | None  # That have a label.
    correct: int  # Over all seeds.
    mean: float | None
    deviation: float | None
    interval: tuple[float, float] | None
    unseen: dict[str, Any] | None  # None if that part is unknown, or empty, or the whole.
    ties: int
    truncated: int
    unfinished: bool

    @classmethod
    def of(cls, seeds: Sequence[Predictions | None]) -> "Standing":
        runs = [run for run in seeds if run]
        questions = runs[0].metrics["labelled"] if runs else None
        whole, unseen = {}, None
        if questions and len(runs) == len(seeds):
            whole = over_seeds(runs, _labelled(runs[0]))
            parts = [run.metrics.get("unseen", {"labelled": 0}) for run in runs]
            if all(0 < part["labelled"] < questions for part in parts):
                accuracy = float(np.mean([part["accuracy"] for part in parts]))
                unseen = {"accuracy": accuracy, "count": parts[0]["labelled"]}
        return cls(
            accuracies=[run.metrics["accuracy"] if run else None for run in seeds],
            steps=[run.metrics.get("step") if run else None for run in seeds],
            questions=questions,
            correct=sum(run.metrics["correct"] for run in runs),
            mean=whole.get("accuracy"),
            deviation=whole.get("deviation"),
            interval=whole.get("interval"),
            unseen=unseen,
            unfinished=any(run.metrics.get("unfinished") for run in runs),
            **{flag: len(flagged(runs, flag)) for flag in FLAGS},
        )

    @property
    def ranked_seeds(self) -> list[int]:
        """The places of those that did not diverge, best first."""
        scored = {n: each for n, each in enumerate(self.accuracies) if each is not None}
        return sorted(scored, key=lambda n: -scored[n])


@dataclass(frozen=True)
class Comparison:
    standings: dict[str, Standing]
    ranked: list[str]  # Those that have a mean, best first.
    reference: str | None
    pairs: dict[tuple[str, str], Gap]  # The first less the second. Each p is corrected.
    uncorrected: dict[tuple[str, str], float]

    @property
    def best(self) -> str | None:
        return self.ranked[0] if self.ranked else None

    def gap(self, name: str) -> Gap | None:
        return self.pairs.get((name, self.reference or name))

    def cells(self, name: str) -> dict[str, Cell]:
        own, gap = self.standings[name], self.gap(name)
        tested = gap or self.pairs.get((self.reference or name, name))
        accuracy = percent(own.mean, own.deviation, bool(tested and tested.p_value < LEVEL))
        seeds = ["diverged" if x is None else str(percent(x)) for x in own.accuracies]
        steps = [step for step in own.steps if step]
        return {
            "Accuracy (%)": accuracy or "diverged",
            "95% interval": between(own.interval),
            "Seeds": counted(len(seeds)) if len(seeds) > 1 else "",
            "Each seed": ", ".join(seeds) if len(seeds) > 1 else "",
            "Step": ", ".join(map(str, steps))
            if len(set(steps)) > 1
            else counted(max(steps, default=0)),
            "Gap": Number(100 * gap.difference, form="+z.1f") if gap else "",
            "Gap's interval": between(gap.interval if gap else None, "+z.1f"),
            "p": Number(gap.p_value, form=".2g") if gap else "",
            "Unseen (%)": percent(own.unseen["accuracy"] if own.unseen else None),
            "Ties": counted(own.ties),
            "Cut": counted(own.truncated),
        }

    def table(
        self, first: str = "System", order: Sequence[str] = (), without: str = "Seeds"
    ) -> Table:
        """Every column that tells something."""
        named = order or self.standings
        rows = Table.of([{first: name, **self.cells(name), without: ""} for name in named]).rows
        count = max(each.questions or 0 for each in self.standings.values())
        notes = [f"Accuracy is over {count:,} questions."]
        if any(each.deviation is not None for each in self.standings.values()):
            notes.append(SPREAD)
        if self.pairs:
            notes.append(f"A star marks a gap from {self.reference} with {TEST}")
        return Table(rows, " ".join([*notes, *(_NOTES[x] for x in _NOTES if x in rows[0])]))


def compare(
    systems: Mapping[str, Sequence[Predictions | None]],
    against: str | None = None,
    every_pair: bool = False,
) -> Comparison:
    """Each system has an entry for each seed, on the same questions. None is one that diverged.

    Each is tested against the best, or the one that is named, or against every other.
    """
    standings = {name: Standing.of(seeds) for name, seeds in systems.items()}
    means = {name: each.mean for name, each in standings.items() if each.mean is not None}
    ranked = sorted(means, key=lambda name: -means[name])
    reference = against or next(iter(ranked), None)
    if every_pair:
        pairs = list(itertools.combinations(ranked, 2))
    else:
        pairs = [(name, reference) for name in ranked if reference in means and name != reference]
    runs = {name: [run for run in systems[name] if run] for name in ranked}
    shares = {name: hits(held, _labelled(held[0])).mean(0) for name, held in runs.items()}
    rows = runs[ranked[0]][0].rows if ranked else []
    ids = [row.dialogue_id for row in rows if row.label is not None]
    dialogues = np.unique(ids, return_inverse=True)[1]  # As numbers, which every pair sorts.
    gaps = {(a, b): statistics.compare(shares[a], shares[b], dialogues) for a, b in pairs}
    uncorrected = {pair: gap.p_value for pair, gap in gaps.items()}
    for pair, p_value in zip(pairs, statistics.holm(list(uncorrected.values())), strict=True):
        gaps[pair] = gaps[pair]._replace(p_value=p_value)
    return Comparison(standings, ranked, reference, gaps, uncorrected)


def summary(results: Sequence[Predictions]) -> str:
    """What a command prints: a row for each result, whatever its questions."""
    rows, notes = [], []
    several_sets = len({set_name(result) for result in results}) > 1
    for name, result in zip(names([[each] for each in results]), results, strict=True):
        own, metrics = Standing.of([result]), result.metrics
        unseen = "{accuracy:.1%} ({correct}/{labelled})"
        row: dict[str, Cell] = {
            "system": name,
            "step": str(own.steps[0] or ""),
            "data": set_name(result) if several_sets else "",
            "accuracy": f"{own.mean:.1%}" if own.interval else "-",
            "95% interval": "{:.1%} to {:.1%}".format(*own.interval) if own.interval else "-",
            "correct": f"{own.correct}/{own.questions}" if own.interval else "-",
            "unseen": unseen.format_map(metrics["unseen"]) if own.unseen else "",
            "questions": str(metrics["count"]),
            "ties": str(own.ties),
            "truncated": str(own.truncated),
        }
        rows.append(row)
        if "order_dependent" in metrics:
            notes.append(
                f"{name}: {metrics['order_dependent']} of {metrics['count']} answers would depend "
                "on the order of the options without rotations."
            )
    return "\n".join([Table.of(rows).markdown(), *notes])


def set_name(result: Predictions) -> str:
    return " ".join(filter(None, [result.metrics["data"], result.metrics.get("split")]))


def names(systems: Sequence[Sequence[Predictions]]) -> list[str]:
    """The name of each system, given its seeds. Namesakes gain what tells them apart.

    A checkpoint has one name on every set, and no two systems on one set share a name.
    """
    named, sets = list(map(_shared_name, systems)), [x[0].metrics["data_hash"] for x in systems]
    origins = [[_origin(run, n) for run in runs] for n, runs in enumerate(systems)]
    for clue in ("run", "step", "folder", "place"):
        parts = [_common([origin[clue] for origin in seeds]) for seeds in origins]
        keys = named if clue in ("run", "step") else list(zip(named, sets, strict=True))
        shared = [
            _common([x for x, k in zip(parts, keys, strict=True) if k == key]) for key in keys
        ]
        for n, name in enumerate(named):
            mark = "/".join(part for part in parts[n] if part not in shared[n])
            if mark not in ("", name):
                named[n] = f"{name} ({mark})"
    return named


def _shared_name(runs: Sequence[Predictions]) -> str:
    """The words that all begin with: `cpu` for `cpu-seed0` and `cpu-seed1`."""
    words = zip(*(re.split(r"(?=[\W_])", run.name) for run in runs), strict=False)
    shared = "".join(x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, words))
    name = shared or runs[0].metrics["config"].get("base") or runs[0].name
    return f"{name} [unfinished]" if runs[0].metrics.get("unfinished") else name


def _origin(run: Predictions, place: int) -> dict[str, list[str]]:
    return {
        "run": run.metrics.get("checkpoint", "").split("/")[:-2],
        "step": [f"step {run.metrics['step']}"] if run.metrics.get("step") else [],
        "folder": str(run.folder or "").split("/"),
        "place": [str(place + 1)],
    }


def _common(lists: Sequence[Sequence[str]]) -> list[str]:
    return [part for part in lists[0] if all(part in each for each in lists)]
