"""The questions that a run trains on in each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

from dream_jax.data.types import Question


@dataclass(frozen=True)
class TrainingData:
    train: Sequence[Question]  # Every question that any epoch may hold.
    dev: Sequence[Question]

    def epoch(self, number: int) -> Sequence[Question]:
        return self.train
