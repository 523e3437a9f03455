"""Dev accuracy during a run, with DSW's beside it, and that of each other set of a mixture."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.option_order import averaged, rotations
from dream_jax.data.types import Answer, Question, accuracy
from dream_jax.nn.parameters import Params
from dream_jax.training.engine import Engine

Baseline = Callable[[Sequence[Question]], list[Answer]]


def fixed_subset(questions: Sequence[Question], count: int) -> Sequence[Question]:
    """The same questions for every run. Dialogues stay whole, since that is what packs well."""
    if not count or count >= len(questions):
        return questions
    dialogues = list(dict.fromkeys(question.dialogue for question in questions))
    rank = dict(zip(dialogues, np.random.default_rng(0).permutation(len(dialogues)), strict=True))
    return sorted(questions, key=lambda question: rank[question.dialogue])[:count]


class _DevSet:
    """Encoded once, and answered as `evaluate` would answer it."""

    def __init__(self, engine: Engine, questions: Sequence[Question]):
        self._engine, self._rotate = engine, engine.learner.config.rotate_options
        self.questions = asked = fixed_subset(questions, engine.config.eval_questions)
        self._examples = engine.learner.encode(rotations(asked) if self._rotate else asked)

    def answers(self, params: Params) -> list[Answer]:
        answers = self._engine.answer(params, self._examples)
        return averaged(self.questions, answers) if self._rotate else answers


class Validator:
    def __init__(self, engine: Engine, data: TrainingData, baseline: Baseline):
        self._baseline_answers = baseline
        self._main = _DevSet(engine, data.dev) if data.dev else None
        self._others = {name: _DevSet(engine, dev) for name, dev in data.other_dev.items()}

    @functools.cached_property
    def _baseline(self) -> float:
        assert self._main
        return accuracy(self._main.questions, self._baseline_answers(self._main.questions))

    def measure(self, params: Params) -> dict[str, Any]:
        measured: dict[str, Any] = {}
        if self._main:
            answers = self._main.answers(params)
            measured = {
                "dev_accuracy": accuracy(self._main.questions, answers),
                "dev_loss": option_loss(self._main.questions, answers),
                "dev_count": len(answers),
                "dsw_accuracy": self._baseline,
            }
        for name, dev in self._others.items():
            measured[f"dev_accuracy/{name}"] = accuracy(dev.questions, dev.answers(params))
            measured[f"dev_count/{name}"] = len(dev.questions)
        return measured

    def describe(self, measured: dict[str, Any]) -> str:
        main = "dev accuracy {dev_accuracy:.1%}, DSW {dsw_accuracy:.1%}, on {dev_count:,} questions"
        parts = [main.format_map(measured)] if self._main else []
        for name, dev in self._others.items():
            share = measured[f"dev_accuracy/{name}"]
            parts.append(f"{share:.1%} on {len(dev.questions):,} dev questions of {name}")
        return "; ".join(parts) + "."


def option_loss(questions: Sequence[Question], answers: Sequence[Answer]) -> float:
    """The mean cross-entropy over options."""
    pairs = zip(questions, answers, strict=True)
    return float(
        np.mean([np.logaddexp.reduce(a.scores) - a.scores[q.label or 0] for q, a in pairs])
    )


def out_of_patience(records: Sequence[dict[str, Any]], config: TrainConfig) -> bool:
    """Whether the last `patience` evaluations all failed to beat the best before them."""
    patience = config.patience
    if not patience:
        return False
    history = [record["dev_accuracy"] for record in records if "dev_accuracy" in record]
    return len(history) > patience and max(history[-patience:]) <= max(history[:-patience])
