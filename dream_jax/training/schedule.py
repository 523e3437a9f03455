"""Which batch comes at which step: a pure function of the data, the seed and the step."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dream_jax.data.mixtures import TrainingData
from dream_jax.nn.batches import BatchPlan, Examples
from dream_jax.nn.learner import Learner


class Step(NamedTuple):
    number: int  # From 1: the count of updates once this one is made.
    examples: Examples
    plan: BatchPlan
    epochs: float  # Passes over the data once this update is made.


class Schedule:
    def __init__(self, learner: Learner, data: TrainingData):
        self._config = config = learner.config.train
        self.examples = learner.encode(data.epoch(0))
        self.total = config.max_steps or sum(len(self.epoch(n)[1]) for n in range(config.epochs))

    def epoch(self, number: int) -> tuple[Examples, list[BatchPlan]]:
        rng = np.random.default_rng([self._config.seed, number])
        return self.examples, self.examples.plan(self._config.rows, self._config.row_length, rng)

    def steps(self, done: int) -> Iterator[Step]:
        """The steps after `done`. Resuming needs no state but that number."""

        def from_the_start() -> Iterator[Step]:
            numbers = itertools.count(1)
            for epoch in itertools.count():
                examples, plans = self.epoch(epoch)
                for n, plan in enumerate(plans, start=1):
                    yield Step(next(numbers), examples, plan, epoch + n / len(plans))

        return itertools.islice(from_the_start(), done, self.total)
