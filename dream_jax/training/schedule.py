"""Which batch comes at which step: a pure function of the data, the seed and the step."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.batches import BatchPlan, Examples


class Step(NamedTuple):
    number: int  # From 1: the count of updates once this one is made.
    plan: BatchPlan
    ends_epoch: bool


def _epoch(examples: Examples, config: TrainConfig, epoch: int) -> list[BatchPlan]:
    rng = np.random.default_rng([config.seed, epoch])
    return examples.plan(config.rows, config.row_length, rng)


def total_steps(examples: Examples, config: TrainConfig) -> int:
    return config.max_steps or sum(len(_epoch(examples, config, n)) for n in range(config.epochs))


def steps(examples: Examples, config: TrainConfig, done: int, total: int) -> Iterator[Step]:
    """The steps after `done`, up to `total`. Resuming needs no state but that number."""

    def from_the_start() -> Iterator[Step]:
        numbers = itertools.count(1)
        for epoch in itertools.count():
            plans = _epoch(examples, config, epoch)
            yield from (Step(next(numbers), plan, plan is plans[-1]) for plan in plans)

    return itertools.islice(from_the_start(), done, total)
