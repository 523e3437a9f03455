"""Dev accuracy during a run, with DSW's on the same questions beside it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.mixtures import TrainingData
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


class Validator:
    def __init__(self, engine: Engine, data: TrainingData, baseline: Baseline):
        self._engine, self._baseline_answers = engine, baseline
        self._questions = fixed_subset(data.dev, engine.config.eval_questions)
        self._examples = engine.learner.encode(self._questions)

    @functools.cached_property
    def _baseline(self) -> float:
        return accuracy(self._questions, self._baseline_answers(self._questions))

    def measure(self, params: Params) -> dict[str, Any]:
        answers = self._engine.answer(params, self._examples)
        return {
            "dev_accuracy": accuracy(self._questions, answers),
            "dev_loss": option_loss(self._questions, answers),
            "dev_count": len(answers),
            "dsw_accuracy": self._baseline,
        }

    def describe(self, measured: dict[str, Any]) -> str:
        return (
            f"dev accuracy {measured['dev_accuracy']:.1%}, DSW {measured['dsw_accuracy']:.1%}, "
            f"on {measured['dev_count']:,} questions."
        )


def option_loss(questions: Sequence[Question], answers: Sequence[Answer]) -> float:
    """The mean cross-entropy over options."""
    pairs = zip(questions, answers, strict=True)
    return float(
        np.mean([np.logaddexp.reduce(a.scores) - a.scores[q.label or 0] for q, a in pairs])
    )


def out_of_patience(records: Sequence[dict[str, Any]], config: TrainConfig) -> bool:
    """Whether the last `patience` evaluations all failed to beat the best before them."""
    patience = config.patience
    if not patience or config.max_steps:
        return False
    history = [record["dev_accuracy"] for record in records if "dev_accuracy" in record]
    return len(history) > patience and max(history[-patience:]) <= max(history[:-patience])
