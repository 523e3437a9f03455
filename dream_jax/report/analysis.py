"""Every figure in the report, as JSON. Accuracies run from 0 to 1, and intervals are 95%."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from dream_jax.data.annotations import Annotations
from dream_jax.data.types import Question, data_hash
from dream_jax.evaluation import paper, question_types
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import accuracy_interval, compare
from dream_jax.storage import files
from dream_jax.storage.runs import Run

Systems = Mapping[str, Predictions]

_TURN_GROUPS = {"1-2": 2, "3-4": 4, "5-10": 10, "11-20": 20, "21+": np.inf}  # By upper bound.
_CALIBRATION_BINS = 10


def analyse(
    systems: Systems, questions: Sequence[Question], annotations: Annotations
) -> dict[str, Any]:
    dialogues = np.array([question.dialogue.id for question in questions])
    correct = {
        name: np.array([row.prediction == row.label for row in system.rows])
        for name, system in systems.items()
    }

    def group(name: str, members: Sequence[int], share: float = 1) -> dict[str, Any]:
        members = list(members)
        accuracies = [
            {
                "accuracy": float(hits[members].mean()),
                "interval": accuracy_interval(hits[members], dialogues[members]),
            }
            for hits in correct.values()
        ]
        return {"name": name, "count": len(members) * share, "systems": accuracies}

    def split_by(names: Sequence[str], order: Sequence[str]) -> list[dict[str, Any]]:
        members = {name: np.flatnonzero(np.array(names) == name).tolist() for name in order}
        return [group(name, held) for name, held in members.items() if held]

    # Both annotators' labels are pooled, so each counts as half a question.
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
    split = paper.DREAM_SPLITS.get(data_hash(questions))
    learned = {name: each for name, each in systems.items() if each.has_logits}
    return {
        "names": list(systems),
        "questions": len(questions),
        "dialogues": len(set(dialogues)),
        "dream_split": split,
        "overall": group("All", range(len(questions))),
        "truncated": [system.metrics["truncated"] for system in systems.values()],
        "paper": {row.title: getattr(row, split) / 100 for row in paper.TABLE_8.values()}
        if split in ("dev", "test")
        else {},
        "paper_by_type": {
            name: dict(zip(paper.TYPES_AND_SCOPES, np.divide(row, 100).tolist(), strict=True))
            for name, row in paper.TABLE_11.items()
            if split == "dev"
        },
        "comparisons": _comparisons(correct, dialogues),
        "by_type": [
            group(name, by_type[name], 1 / len(annotations))
            for name in paper.TYPES_AND_SCOPES
            if name in by_type
        ],
        "by_turns": split_by(lengths, list(_TURN_GROUPS)),
        "by_target": split_by(targets, ["With", "Without"]),
        "by_distractor": split_by(confusing, ["With", "Without"]),
        "distractor_definition": question_types.CONFUSING_DEFINITION,
        "calibration": {name: calibration(each) for name, each in learned.items()},
        "seeds": seed_spreads(systems),
        "curves": {name: curve for name, each in learned.items() if (curve := _curves(each))},
    }


def _comparisons(correct: Mapping[str, np.ndarray], dialogues: np.ndarray) -> list[dict[str, Any]]:
    ranked = sorted(correct, key=lambda name: -correct[name].mean())
    return [
        {"better": a, "worse": b} | compare(correct[a], correct[b], dialogues)._asdict()
        for a, b in itertools.combinations(ranked, 2)
    ]


def calibration(system: Predictions) -> dict[str, Any]:
    """Confidence is the chosen option's softmax probability. `error` is the expected gap."""
    confidence = np.array([softmax(row.scores)[row.prediction] for row in system.rows])
    correct = np.array([row.prediction == row.label for row in system.rows])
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


def seed_spreads(systems: Systems) -> list[dict[str, Any]]:
    """One entry for each set of runs that differ only by seed."""
    recipes: dict[str, dict[int, str]] = defaultdict(dict)
    for name, system in systems.items():
        config = system.metrics["config"] | {"name": ""}
        if "train.seed" in config:
            seed = config.pop("train.seed")
            recipes[json.dumps(config, sort_keys=True)].setdefault(seed, name)
    spreads = []
    for names in (list(runs.values()) for runs in recipes.values() if len(runs) > 1):
        accuracies = [systems[name].metrics["accuracy"] for name in names]
        spread = {
            "mean": float(np.mean(accuracies)),
            "deviation": float(np.std(accuracies, ddof=1)),
        }
        spreads.append({"names": names, "accuracies": accuracies} | spread)
    return spreads


def _curves(system: Predictions) -> dict[str, list[tuple[int, float]]]:
    if "checkpoint" not in system.metrics:
        return {}
    records = Run(files.as_path(system.metrics["checkpoint"]).parent.parent).metrics()
    curves = {
        key: [(r["step"], r[key]) for r in records if key in r] for key in ("loss", "dev_accuracy")
    }
    return curves if records else {}
