"""Which batch comes at which step: a pure function of the data, the seed and the step."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dream_jax.data.mixtures import TrainingData
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan, Examples
from dream_jax.nn.learner import Learner


class Step(NamedTuple):
    number: int  # From 1: the count of updates once this one is made.
    examples: Examples
    plan: BatchPlan
    epochs: float  # Passes over the data once this update is made.
    evaluates: bool  # The validator's sets, if it has any, are scored after it.


class Schedule:
    """Where epochs differ, each still takes the steps that epoch 0's questions would take in it.

    So starting or resuming encodes no epoch but the first and the one in hand. The price is that
    an epoch that packs into a few batches more leaves its last out, and one that packs into fewer
    repeats its first. Batches come in random order, so that favours no set.
    """

    def __init__(self, learner: Learner, data: TrainingData, first: Examples | None = None):
        """`first` is epoch 0, if that is encoded already."""
        self._learner, self._data, self._config = learner, data, learner.config.train
        self.examples = first or learner.encode(data.epoch(0))
        self.total = self._config.max_steps or sum(map(self._length, range(self._config.epochs)))
        self.horizon = self._config.schedule_steps or self.total  # Of the learning rate.
        if self.total > self.horizon and self._config.schedule != "constant":
            raise UserError(
                f"The learning rate reaches zero at config.train.schedule_steps={self.horizon}, "
                f"before the run's {self.total} steps end."
            )

    def _plan(self, examples: Examples, epoch: int) -> list[BatchPlan]:
        rng = np.random.default_rng([self._config.seed, epoch])
        return examples.plan(self._config.rows, self._config.row_length, rng)

    def _length(self, epoch: int) -> int:
        return len(self._plan(self.examples, epoch))

    def epoch(self, number: int) -> tuple[Examples, list[BatchPlan]]:
        if number == 0 or not self._data.varies:
            return self.examples, self._plan(self.examples, number)
        examples = self._learner.encode(self._data.epoch(number))
        plans = itertools.cycle(self._plan(examples, number))
        return examples, list(itertools.islice(plans, self._length(number)))

    def rest_of_epoch(self, done: int) -> Iterator[BatchPlan]:
        """The batches whose programs are worth compiling ahead."""
        for step in self.steps(done):
            yield step.plan
            if step.epochs % 1 == 0:
                return

    def steps(self, done: int) -> Iterator[Step]:
        """The steps after `done`. Resuming needs no state but that number."""
        epoch = before = 0
        while max(before, done) < self.total:
            length = self._length(epoch)
            if before + length > done:
                examples, plans = self.epoch(epoch)
                for n, plan in enumerate(plans, start=1):
                    if done < before + n <= self.total:
                        every = self._config.eval_every
                        is_due = (before + n) % every == 0 if every else n == length
                        evaluates = is_due or before + n == self.total
                        yield Step(before + n, examples, plan, epoch + n / length, evaluates)
            epoch, before = epoch + 1, before + length
