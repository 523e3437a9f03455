"""What the training loop needs from a neural model, and which model a config names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from dream_jax.config import Config
from dream_jax.data.batches import Examples
from dream_jax.data.types import Question
from dream_jax.decoder.backbone import Backbone, load_backbone
from dream_jax.decoder.learner import DecoderLearner
from dream_jax.dropout import Dropout
from dream_jax.parameters import Params
from dream_jax.readers.learner import ReaderLearner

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


def new_learner(config: Config, questions: Sequence[Question]) -> Learner:
    if config.system != "decoder":
        return ReaderLearner.new(config, questions)
    return DecoderLearner(config, load_backbone(config.model), jax.default_backend())


def saved_learner(config: Config, record: dict[str, Any]) -> Learner:
    if config.system != "decoder":
        return ReaderLearner(config, **record)
    return DecoderLearner(config, Backbone.from_json(record), jax.default_backend())
