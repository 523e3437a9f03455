"""Dev accuracy during a run, with DSW's beside it, and that of each other set of a mixture."""

import functools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.option_order import averaged, rotations
from dream_jax.data.types import Answer, Question, accuracy
from dream_jax.nn.learner import Params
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
    """Each set is encoded once, and answered as `evaluate` would answer it."""

    def __init__(self, engine: Engine, data: TrainingData, baseline: Baseline):
        self._engine, self._rotate = engine, engine.learner.config.rotate_options
        self.sets = {  # The main set has no name.
            name: fixed_subset(dev, engine.config.eval_questions)
            for name, dev in {"": data.dev, **data.other_dev}.items()
            if dev and engine.config.eval_every >= 0
        }
        self.examples = {
            name: engine.learner.encode(rotations(asked) if self._rotate else asked)
            for name, asked in self.sets.items()
        }
        self._baseline = functools.cache(lambda: accuracy(self.sets[""], baseline(self.sets[""])))

    def prepare(self) -> None:
        for examples in self.examples.values():
            self._engine.prepare(examples, self._engine.scoring_plans(examples), trains=False)

    def measure(self, params: Params) -> dict[str, Any]:
        measured: dict[str, Any] = {}
        for name, asked in self.sets.items():
            answers = self._engine.answer(params, self.examples[name])
            answers = averaged(asked, answers) if self._rotate else answers
            suffix = f"/{name}" if name else ""
            measured[f"dev_accuracy{suffix}"] = accuracy(asked, answers)
            measured[f"dev_count{suffix}"] = len(asked)
            if not name:
                measured |= {"dev_loss": _loss(asked, answers), "dsw_accuracy": self._baseline()}
        return measured

    def describe(self, measured: dict[str, Any]) -> str:
        main = "dev accuracy {dev_accuracy:.1%}, DSW {dsw_accuracy:.1%}, on {dev_count:,} questions"
        parts = (
            f"{measured[f'dev_accuracy/{name}']:.1%} on {len(asked):,} dev questions of {name}"
            if name
            else main.format_map(measured)
            for name, asked in self.sets.items()
        )
        return "; ".join(parts) + "."


def _loss(questions: Sequence[Question], answers: Sequence[Answer]) -> float:
    """The mean cross-entropy over options."""
    pairs = zip(questions, answers, strict=True)
    return fmean(np.logaddexp.reduce(a.scores) - a.scores[q.label or 0] for q, a in pairs)


def out_of_patience(records: Sequence[dict[str, Any]], config: TrainConfig) -> bool:
    """Whether the last `patience` evaluations all failed to beat the best before them."""
    patience = config.patience
    history = [record["dev_accuracy"] for record in records if "dev_accuracy" in record]
    return 0 < patience < len(history) and max(history[-patience:]) <= max(history[:-patience])
