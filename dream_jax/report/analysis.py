"""Every figure in the report, as JSON. Accuracies run from 0 to 1, and intervals are 95%.

At the top level each run stands alone. Under `systems`, the seeds of one system are averaged.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dream_jax.data.annotations import Annotations
from dream_jax.data.types import Question, data_hash
from dream_jax.evaluation import paper, question_types
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import LEVEL, accuracy_interval, compare, holm
from dream_jax.report import curves
from dream_jax.report.lineup import Lineup

# For each way of dividing the questions, the places of those in each group.
Groups = dict[str, dict[str, list[int]]]

_TURN_GROUPS = {"1-2": 2, "3-4": 4, "5-10": 10, "11-20": 20, "21+": np.inf}  # By upper bound.
_CALIBRATION_BINS = 10
_MAX_PAIRED_RUNS = 24  # A sweep's seeds make thousands of pairs, which the page does not show.


def question_groups(questions: Sequence[Question], annotations: Annotations) -> Groups:
    """A question is under a type once for each annotator who gave it that type."""

    def split_by(names: Sequence[str], order: Sequence[str]) -> dict[str, list[int]]:
        members = {name: np.flatnonzero(np.array(names) == name).tolist() for name in order}
        return {name: held for name, held in members.items() if held}

    by_type = defaultdict(list)
    for n, letters in question_types.labels(questions, annotations):
        for name in question_types.type_names(letters):
            by_type[name].append(n)
    turns = [len(question.dialogue.turns) for question in questions]
    lengths = [next(name for name, most in _TURN_GROUPS.items() if n <= most) for n in turns]
    targets = ["With" if question.target else "Without" for question in questions]
    confusing = [
        "With" if question_types.has_confusing_distractor(q) else "Without" for q in questions
    ]
    return {
        "by_type": {name: by_type[name] for name in paper.TYPES_AND_SCOPES if name in by_type},
        "by_turns": split_by(lengths, list(_TURN_GROUPS)),
        "by_target": split_by(targets, ["With", "Without"]),
        "by_distractor": split_by(confusing, ["With", "Without"]),
    }


def analyse(
    lineup: Lineup, questions: Sequence[Question], groups: Groups, annotators: int
) -> dict[str, Any]:
    _, dialogues = np.unique([question.dialogue.id for question in questions], return_inverse=True)
    runs = lineup.runs
    seeds = {name: [runs[run] for run in held] for name, held in lineup.systems.items()}
    by_run = by_system = _accuracies(seeds, dialogues, groups, annotators, paired=True)
    if list(seeds) != list(runs):
        alone = {name: [run] for name, run in runs.items()}
        by_run = _accuracies(alone, dialogues, groups, annotators, len(runs) <= _MAX_PAIRED_RUNS)
    overall, split = by_system["overall"]["systems"], paper.DREAM_SPLITS.get(data_hash(questions))
    records = {name: curves.records(run, lineup.folders[name]) for name, run in runs.items()}
    return {
        **by_run,
        "questions": len(questions),
        "dialogues": len(set(dialogues)),
        "dream_split": split,
        "paper": {row.title: getattr(row, split) / 100 for row in paper.TABLE_8.values()}
        if split in ("dev", "test")
        else {},
        "paper_by_type": {
            name: dict(zip(paper.TYPES_AND_SCOPES, np.divide(row, 100).tolist(), strict=True))
            for name, row in paper.TABLE_11.items()
            if split == "dev"
        },
        "distractor_definition": question_types.CONFUSING_DEFINITION,
        "seeds": [
            {
                "system": name,
                "names": held,
                "accuracies": [runs[run].metrics["accuracy"] for run in held],
                "mean": result["accuracy"],
                "deviation": result["deviation"],
            }
            for (name, held), result in zip(lineup.systems.items(), overall, strict=True)
            if len(held) > 1
        ],
        "systems": by_system | {"runs": list(lineup.systems.values())},
        "speed": {
            name: speed
            for name, held in lineup.systems.items()
            if (speed := curves.speed([record for run in held for record in records[run]]))
        },
        "curves": {name: curves.curves(logged) for name, logged in records.items() if logged},
    }


def _accuracies(
    systems: Mapping[str, Sequence[Predictions]],
    dialogues: np.ndarray,
    groups: Groups,
    annotators: int,
    paired: bool,
) -> dict[str, Any]:
    by_seed = [
        np.array([[row.prediction == row.label for row in run.rows] for run in runs])
        for runs in systems.values()
    ]

    def result(hits: np.ndarray, members: list[int]) -> dict[str, Any]:
        return {
            "accuracy": float(hits.mean()),
            "interval": accuracy_interval(hits.mean(0), dialogues[members]),
            "deviation": float(hits.mean(1).std(ddof=1)) if len(hits) > 1 else None,
        }

    def group(name: str, members: list[int], share: float = 1) -> dict[str, Any]:
        results = [result(hits[:, members], members) for hits in by_seed]
        return {"name": name, "count": len(members) * share, "systems": results}

    correct = {name: hits.mean(0) for name, hits in zip(systems, by_seed, strict=True)}
    metrics = [[run.metrics for run in runs] for runs in systems.values()]
    return {
        "names": list(systems),
        "overall": group("All", list(range(len(dialogues)))),
        "truncated": [max(each["truncated"] for each in seeds) for seeds in metrics],
        "ties": [max(each["ties"] for each in seeds) for seeds in metrics],
        "unfinished": [any(each.get("unfinished") for each in seeds) for seeds in metrics],
        "steps": [[each["step"] for each in seeds if each.get("step")] for seeds in metrics],
        "unseen": list(map(_unseen, metrics)),
        "comparisons": _comparisons(correct, dialogues) if paired else [],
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


def _unseen(seeds: Sequence[dict[str, Any]]) -> dict[str, float] | None:
    """None if that part is unknown, or empty, or the whole."""
    parts = [each.get("unseen", {"labelled": 0}) for each in seeds]
    if not all(0 < part["labelled"] < seeds[0]["count"] for part in parts):
        return None
    accuracy = float(np.mean([part["accuracy"] for part in parts]))
    return {"accuracy": accuracy, "count": parts[0]["labelled"]}


def _comparisons(correct: Mapping[str, np.ndarray], dialogues: np.ndarray) -> list[dict[str, Any]]:
    ranked = sorted(correct, key=lambda name: -correct[name].mean())
    pairs: list[dict[str, Any]] = [
        {"better": a, "worse": b} | compare(correct[a], correct[b], dialogues)._asdict()
        for a, b in itertools.combinations(ranked, 2)
    ]
    corrected = holm([pair["p_value"] for pair in pairs])
    return [
        pair | {"p_corrected": p, "significant": p < LEVEL}
        for pair, p in zip(pairs, corrected, strict=True)
    ]


def calibration(*runs: Predictions) -> dict[str, Any]:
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
