"""Every figure in the report, as JSON. Accuracies run from 0 to 1, and intervals are 95%.

At the top level each run stands alone. Under `systems`, the seeds of one system are averaged.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dream_jax.data import sources
from dream_jax.data.types import Annotations, Question, data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation import paper
from dream_jax.evaluation.comparison import FLAGS, Comparison, compare, names, over_seeds
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report.lineup import SCORED, logged

# For each way of dividing the questions, the places of those in each group.
Groups = dict[str, dict[str, list[int]]]
Figures = dict[str, Any]

CURVES = {
    "loss": "Training loss",
    "dev_loss": "Dev loss",
    "dev_accuracy": "Dev accuracy during the run",
    SCORED: "Accuracy on these questions",
    "tokens_per_second": "Tokens per second",
}
_TURNS = {"1-2": 2, "3-4": 4, "5-10": 10, "11-20": 20, "21+": np.inf}  # By upper bound.
_MAX_GROUPS = 100
_CALIBRATION_BINS = 10
_MAX_PAIRED_RUNS = 24  # A sweep's seeds make thousands of pairs, which the page does not show.


def groups_of(questions: Sequence[Question], annotations: Annotations, column: str) -> Groups:
    """A question is under a type once for each annotator who gave it that type."""
    values = sources.column_values(questions, column) if column else []
    if len(set(values)) > _MAX_GROUPS:
        raise UserError(f"{column} has over {_MAX_GROUPS} values. Add a column that groups them.")
    found: Groups = defaultdict(lambda: defaultdict(list))
    for n, value in enumerate(values):
        found["by_column"][value or "(blank)"].append(n)
    for n, letters in paper.labels(questions, annotations):
        for name in paper.type_names(letters):
            found["by_type"][name].append(n)
    for n, each in enumerate(questions):
        length = next(name for name, most in _TURNS.items() if len(each.dialogue.turns) <= most)
        found["by_turns"][length].append(n)
        found["by_target"]["With" if each.target else "Without"].append(n)
        found["by_distractor"][
            "With" if paper.has_confusing_distractor(each) else "Without"
        ].append(n)
    orders: dict[str, Sequence[str]] = {"by_type": paper.TYPES_AND_SCOPES, "by_turns": [*_TURNS]}
    orders |= dict.fromkeys(["by_target", "by_distractor"], ("With", "Without"))
    orders["by_column"] = sorted(found["by_column"], key=lambda x: (x.isdecimal() and len(x), x))
    return {key: {x: found[key][x] for x in orders[key] if x in found[key]} for key in orders}


def analyse(
    comparison: Comparison, questions: Sequence[Question], groups: Groups, annotators: int
) -> Figures:
    systems, split = comparison.runs, paper.DREAM_SPLITS.get(data_hash(questions))
    every = [[run] for runs in systems.values() for run in runs]
    alone = dict(zip(names(every), every, strict=True))
    each_name = iter(alone)
    members = {name: [next(each_name) for _ in runs] for name, runs in systems.items()}
    by_run = by_system = _figures(comparison, groups, annotators)
    if list(alone) != list(systems):
        paired = len(alone) <= _MAX_PAIRED_RUNS
        by_run = _figures(compare(alone, every_pair=paired), groups, annotators)
        by_run["comparisons"] = by_run["comparisons"] if paired else []
    logs = {name: logged(run) for name, (run,) in alone.items()}
    return by_run | {
        "systems": by_system | {"runs": list(members.values())},
        "dialogues": len({question.dialogue.id for question in questions}),
        "dream_split": split,
        "paper": {
            row.title: getattr(row, split) / 100
            for row in paper.TABLE_8.values()
            if split in ("dev", "test")
        },
        "paper_by_type": {
            name: dict(zip(paper.TYPES_AND_SCOPES, np.divide(row, 100).tolist(), strict=True))
            for name, row in paper.TABLE_11.items()
            if split == "dev"
        },
        "seeds": [
            {"system": name, "accuracies": x.accuracies, "mean": x.mean, "deviation": x.deviation}
            for name, x in comparison.standings.items()
            if len(x.accuracies) > 1
        ],
        "speed": {
            name: speed
            for name, held in members.items()
            if (speed := _speed([record for run in held for record in logs[run]]))
        },
        "curves": {
            name: {key: [(x["step"], x[key]) for x in log if key in x] for key in CURVES}
            for name, log in logs.items()
            if log
        },
    }


def _figures(comparison: Comparison, groups: Groups, annotators: int) -> Figures:
    systems, standings = comparison.runs, comparison.standings.values()

    def group(name: str, members: Sequence[int], key: str = "") -> Figures:
        # The annotators' labels are pooled, so with two, each counts as half a question.
        count = len(members) / annotators if key == "by_type" else len(members)
        results = [over_seeds(runs, members) for runs in systems.values()]
        return {"name": name, "count": count, "systems": results}

    return {
        "names": list(systems),
        "questions": comparison.questions,
        "overall": group("All", range(comparison.questions)),
        **{key: [group(*each, key) for each in held.items()] for key, held in groups.items()},
        **{key: [getattr(x, key) for x in standings] for key in (*FLAGS, "unfinished", "unseen")},
        "steps": [list(filter(None, each.steps)) for each in standings],
        "comparisons": [
            {"better": a, "worse": b, "difference": gap.difference, "interval": gap.interval}
            | {"p_value": gap.uncorrected, "p_corrected": gap.p_value}
            | {"significant": gap.significant}
            for (a, b), gap in comparison.pairs.items()
        ],
        "calibration": {
            name: calibration(*runs)
            for name, runs in systems.items()
            if all(run.has_probabilities for run in runs)
        },
    }


def calibration(*runs: Predictions) -> Figures:
    """Confidence is the chosen option's probability. `error` is the expected gap."""
    rows = [(run, row) for run in runs for row in run.rows if not row.blank]
    sure = np.array([max(run.probabilities(row)) for run, row in rows])
    right = np.array([row.prediction == row.label for _, row in rows])
    place = np.minimum(sure * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = [
        {"confidence": sure[held].mean(), "accuracy": right[held].mean(), "count": int(held.sum())}
        for held in (place == n for n in np.unique(place))
    ]
    gaps = sum(each["count"] * abs(each["confidence"] - each["accuracy"]) for each in bins)
    return {"bins": bins, "error": gaps / len(rows), "confidence": sure.mean()}


def _speed(log: Sequence[Figures]) -> dict[str, float]:
    """Medians, which the steps that compile do not move, and how far memory and epochs went."""
    return {
        key: float(max(values) if key in ("epoch", "memory_gib") else np.median(values))
        for key in ("epoch", "tokens_per_second", "fill", "mfu", "memory_gib")
        if (values := [each[key] for each in log if key in each])
    }
