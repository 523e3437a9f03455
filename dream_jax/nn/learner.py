"""What the training loop needs from a neural model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.nn.batches import Examples
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.parameters import Params

Batch = dict[str, jax.Array]  # Has `is_answer`, true once for each question.
Constrain = Callable[[jax.Array], jax.Array]


class Learner(Protocol):
    config: Config
    dtype: np.dtype  # Of the computation, and of frozen parameters. Trained ones are float32.
    frozen: frozenset[str]  # These get no gradient, optimiser state or room in a checkpoint.
    tensor_parallel_limit: int  # The mesh's tensor axis must divide this.
    resources: dict[str, Any]  # What it was built from, for the record.

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    def to_json(self) -> dict[str, Any]:
        """What, with the config, rebuilds this learner from a checkpoint."""

    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """One parameter at a time, so that no host holds the whole model."""

    def encode(self, questions: Sequence[Question]) -> Examples: ...

    def scores(self, params: Params, batch: Batch, constrain: Constrain, devices: int) -> jax.Array:
        """One entry per row, for `Examples.answers` to read."""

    def losses(
        self, params: Params, batch: Batch, dropout: Dropout, constrain: Constrain, devices: int
    ) -> dict[str, jax.Array]:
        """`loss` and any other metrics, each summed over the batch's questions."""


class Neural(NamedTuple):
    """How a neural system's learner is made. The engine and the loop do everything else."""

    new: Callable[[Config, Sequence[Question]], Learner]  # From the training questions.
    saved: Callable[[Config, dict[str, Any]], Learner]  # From what its `to_json` gave.
    needs_training: bool = True
