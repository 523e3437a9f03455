"""Every figure in the report, as JSON. Accuracies run from 0 to 1, and intervals are 95%.

At the top level each run stands alone. Under `systems`, the seeds of one system are averaged.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dream_jax.data.types import Annotations, Question, data_hash
from dream_jax.evaluation import paper, question_types
from dream_jax.evaluation.comparison import FLAGS, Comparison, compare, over_seeds
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import LEVEL
from dream_jax.report.lineup import Lineup, logged

# For each way of dividing the questions, the places of those in each group.
Groups = dict[str, dict[str, list[int]]]
Figures = dict[str, Any]

CURVES = {
    "loss": "Training loss",
    "dev_loss": "Dev loss",
    "dev_accuracy": "Dev accuracy during the run",
    "tokens_per_second": "Tokens per second",
}
_TURN_GROUPS = {"1-2": 2, "3-4": 4, "5-10": 10, "11-20": 20, "21+": np.inf}  # By upper bound.
_CALIBRATION_BINS = 10
_MAX_PAIRED_RUNS = 24  # A sweep's seeds make thousands of pairs, which the page does not show.


def question_groups(questions: Sequence[Question], annotations: Annotations) -> Groups:
    """A question is under a type once for each annotator who gave it that type."""
    found: Groups = defaultdict(lambda: defaultdict(list))
    for n, letters in question_types.labels(questions, annotations):
        for name in question_types.type_names(letters):
            found["by_type"][name].append(n)
    for n, question in enumerate(questions):
        turns = len(question.dialogue.turns)
        found["by_turns"][
            next(name for name, most in _TURN_GROUPS.items() if turns <= most)
        ].append(n)
        found["by_target"]["With" if question.target else "Without"].append(n)
        confusing = question_types.has_confusing_distractor(question)
        found["by_distractor"]["With" if confusing else "Without"].append(n)
    order = [*paper.TYPES_AND_SCOPES, *_TURN_GROUPS, "With", "Without"]
    return {
        key: {name: found[key][name] for name in order if name in found[key]}
        for key in ("by_type", "by_turns", "by_target", "by_distractor")
    }


def analyse(
    lineup: Lineup,
    comparison: Comparison,
    questions: Sequence[Question],
    groups: Groups,
    annotators: int,
) -> Figures:
    by_run = by_system = _figures(lineup.systems, comparison, groups, annotators)
    if list(lineup.members) != list(lineup.runs):
        alone = {name: [run] for name, run in lineup.runs.items()}
        paired = len(alone) <= _MAX_PAIRED_RUNS
        by_run = _figures(alone, compare(alone, every_pair=paired), groups, annotators)
        if not paired:
            by_run["comparisons"] = []
    split = paper.DREAM_SPLITS.get(data_hash(questions))
    logs = {name: logged(run) for name, run in lineup.runs.items()}
    return {
        **by_run,
        "questions": len(questions),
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
            {"system": name, "names": lineup.members[name]}
            | {"accuracies": each.accuracies, "mean": each.mean, "deviation": each.deviation}
            for name, each in comparison.standings.items()
            if len(each.accuracies) > 1
        ],
        "systems": by_system | {"runs": list(lineup.members.values())},
        "speed": {
            name: speed
            for name, held in lineup.members.items()
            if (speed := _speed([record for run in held for record in logs[run]]))
        },
        "curves": {
            name: {key: [(x["step"], x[key]) for x in log if key in x] for key in CURVES}
            for name, log in logs.items()
            if log
        },
    }


def _figures(
    systems: Mapping[str, Sequence[Predictions]],
    comparison: Comparison,
    groups: Groups,
    annotators: int,
) -> Figures:
    standings = comparison.standings.values()

    def group(name: str, members: list[int], share: float = 1) -> Figures:
        results = [over_seeds(runs, members) for runs in systems.values()]
        return {"name": name, "count": len(members) * share, "systems": results}

    return {
        "names": list(systems),
        "overall": group("All", list(range(next(iter(standings)).questions or 0))),
        **{key: [getattr(x, key) for x in standings] for key in (*FLAGS, "unfinished", "unseen")},
        "steps": [list(filter(None, each.steps)) for each in standings],
        "comparisons": [
            {"better": a, "worse": b, "difference": gap.difference, "interval": gap.interval}
            | {"p_value": comparison.uncorrected[a, b], "p_corrected": gap.p_value}
            | {"significant": gap.p_value < LEVEL}
            for (a, b), gap in comparison.pairs.items()
        ],
        # The annotators' labels are pooled, so with two, each counts as half a question.
        **{
            key: [group(*each, 1 / annotators if key == "by_type" else 1) for each in held.items()]
            for key, held in groups.items()
        },
        "calibration": {
            name: calibration(*runs)
            for name, runs in systems.items()
            if all(run.has_probabilities for run in runs)
        },
    }


def calibration(*runs: Predictions) -> Figures:
    """Confidence is the chosen option's probability. `error` is the expected gap."""
    rows = [(run, row) for run in runs for row in run.rows]
    confidence = np.array([run.probabilities(row)[row.prediction] for run, row in rows])
    correct = np.array([row.prediction == row.label for _, row in rows])
    place = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = [
        {
            "confidence": float(confidence[held].mean()),
            "accuracy": float(correct[held].mean()),
            "count": int(held.sum()),
        }
        for held in (place == n for n in np.unique(place))
    ]
    gaps = sum(each["count"] * abs(each["confidence"] - each["accuracy"]) for each in bins)
    return {"bins": bins, "error": gaps / len(correct), "confidence": float(confidence.mean())}


def _speed(log: Sequence[Figures]) -> dict[str, float]:
    """Medians, which the steps that compile do not move, and how far memory and epochs went."""
    return {
        key: float(max(values) if key in ("epoch", "memory_gib") else np.median(values))
        for key in ("epoch", "tokens_per_second", "fill", "mfu", "memory_gib")
        if (values := [each[key] for each in log if key in each])
    }
