"""What the training loop needs from a neural model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.nn.batches import Examples
from dream_jax.nn.dropout import Dropout

Batch = dict[str, jax.Array]
Params = dict[str, jax.Array]  # By dotted name.
Values = Iterable[tuple[str, np.ndarray]]  # Parameters on the host, one at a time, by name.


class Pass(NamedTuple):
    losses: dict[str, jax.Array]
    outputs: Any = None  # A transformer's `Outputs`.


class Learner(Protocol):
    """A subclass gets the defaults, and has only the abstract methods left to write."""

    config: Config
    shapes: Mapping[str, tuple[int, ...]]  # Of each parameter.
    dtype: np.dtype = np.dtype(np.float32)  # Of the matrix products.
    frozen: frozenset[str] = frozenset()  # No gradient, optimiser state or room in a checkpoint.
    stores_frozen: bool = False  # True keeps the frozen parameters, as float32, in checkpoints.
    frozen_from_seed: bool = True  # False lets checkpoints of any seed share frozen parameters.
    tensor_parallel_limit: int = 1  # The mesh's tensor axis must divide this.
    resources: Mapping[str, Any] = {}  # What it was built from, for the record.
    remarks: Sequence[str] = ()  # What the user should know of how it will train.

    def to_json(self) -> dict[str, Any]:
        """What, with the config, rebuilds this learner from a checkpoint."""
        return {}

    @abstractmethod
    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """One parameter at a time, so that no host holds the whole model."""

    def trained_values(self) -> Iterator[tuple[str, np.ndarray]]:
        """Those of `initial_values` that are not frozen, for a job that has the rest already."""
        return (pair for pair in self.initial_values() if pair[0] not in self.frozen)

    def merged(self, trained: Values) -> Values:
        """A checkpoint's parameters, as a model with no adapter and nothing frozen has them."""
        return trained

    def stacks(self, steps: int, row_devices: int) -> Sequence[str]:
        """The stacks that a job of so many steps should keep its layers' parameters in."""
        return ()

    def stored_dtype(self, name: str) -> np.dtype:
        """The type that `initial_values` is expected to give. A wrong guess costs a compilation."""
        return np.dtype(np.float32)

    def held(self, name: str, value: Any) -> Any:
        """A frozen parameter as the devices keep it: one array, or a tree of them."""
        return value.astype(self.dtype)

    @abstractmethod
    def encode(self, questions: Sequence[Question]) -> Examples: ...

    @abstractmethod
    def scores(self, params: Params, batch: Batch) -> jax.Array:
        """One entry per row, for `Examples.answers` to read."""

    @abstractmethod
    def losses(self, params: Params, batch: Batch, dropout: Dropout) -> dict[str, jax.Array]:
        """`loss` and any other metrics, each summed over the batch's questions."""

    def run(
        self, params: Params, batch: Batch, dropout: Dropout, offset_BTD: jax.Array | None
    ) -> Pass:
        """For an objective, which may want more than the losses."""
        if offset_BTD is not None:
            raise UserError(f"{self.config.system} takes no offset on its embeddings.")
        return Pass(self.losses(params, batch, dropout))

    def denominator(self, batch: Batch) -> jax.Array:
        """How many questions a step's losses are the sums of, over all of its micro-batches."""
        return batch["is_answer"].sum()

    def work(self, batch: Batch) -> dict[str, jax.Array]:
        """If it can tell: the real `tokens`, their `fill` of all slots, and useful `flop`."""
        return {}


class Neural(NamedTuple):
    """How a neural system's learner is made. The engine and the loop do everything else."""

    new: Callable[[Config, Sequence[Question]], Learner]  # From the training questions.
    saved: Callable[[Config, dict[str, Any]], Learner]  # From what its `to_json` gave.
    needs_training: bool = True
    # A `to_json` record whose outside files are where the config names them, if they are the same.
    moved: Callable[[Config, dict[str, Any]], dict[str, Any]] = lambda config, record: record
