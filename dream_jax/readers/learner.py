"""A reader as the training loop sees it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.knowledge import vectors
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Learner, Params
from dream_jax.nn.parameters import Blueprint, flat_parameters
from dream_jax.readers.examples import WordExamples
from dream_jax.readers.models import MODELS, AttentiveReader, CoMatching

_SIZE_WITHOUT_VECTORS = 100


class ReaderLearner(Learner):
    stores_frozen = True  # So that a checkpoint opens without the file of its vectors.

    def __init__(self, config: Config, words: list[str], size: int, resources: dict[str, Any]):
        self.config, self.size, self.resources = config, size, resources
        self.vocabulary = {word: n for n, word in enumerate(words)}
        self.pretrained = np.zeros((len(words), size), np.float32)
        self.blueprint = Blueprint(self._build)
        self.shapes = self.blueprint.shapes
        if config.reader.freeze_vectors or config.system == "comatch":
            self.frozen = frozenset(["embedding"])

    @classmethod
    def new(cls, config: Config, questions: Sequence[Question]) -> "ReaderLearner":
        """The vocabulary is the training words, and then the other words that have a vector."""
        words, limit = WordExamples.words(questions), 2 + config.reader.max_words
        if not config.knowledge.vectors:
            return cls(config, words[:limit], _SIZE_WITHOUT_VECTORS, {})
        resource = vectors.load(config.knowledge.vectors)
        lookup = vectors.Vectors(resource)
        words = list(dict.fromkeys(itertools.chain(words, lookup.words)))[:limit]
        found = lookup(words[2:])
        learner = cls(config, words, found.shape[1], {"vectors": resource.origin})
        learner.pretrained[2:] = found
        return learner

    @classmethod
    def saved(cls, config: Config, record: dict[str, Any]) -> "ReaderLearner":
        return cls(config, **record)

    def _build(self) -> AttentiveReader | CoMatching:
        shape = self.config.reader, len(self.vocabulary), self.size
        return MODELS[self.config.system](*shape, rngs=nnx.Rngs(self.config.train.seed))

    def to_json(self) -> dict[str, Any]:
        return {"words": list(self.vocabulary), "size": self.size, "resources": self.resources}

    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        table = np.random.default_rng(self.config.train.seed).normal(size=self.pretrained.shape)
        if (known := self.pretrained.any(1)).any():
            table[known] = self.pretrained[known] / self.pretrained[known].std()
        table[:2] = 0
        model, reader = self._build(), self.config.reader
        values = jax.device_get(flat_parameters(model))
        if reader.start == "matching":
            values |= model.matching_start(values)
        yield from (values | {"embedding": reader.vector_scale * table}).items()

    def encode(self, questions: Sequence[Question]) -> WordExamples:
        return WordExamples(questions, self.vocabulary)

    def scores(self, params: Params, batch: Batch) -> jax.Array:
        return self.blueprint.bind(params)(batch, Dropout())

    def losses(self, params: Params, batch: Batch, dropout: Dropout) -> dict[str, jax.Array]:
        scores_BC = self.blueprint.bind(params)(batch, dropout)
        scores_BC = jnp.where(batch["options"].any(-1), scores_BC, -1e30)
        # Options that tie share the answer.
        wins_BC = scores_BC == scores_BC.max(-1, keepdims=True)
        return {
            "loss": -(batch["target"] * jax.nn.log_softmax(scores_BC)).sum(),
            "accuracy": (batch["target"] * wins_BC / wins_BC.sum(-1, keepdims=True)).sum(),
        }

    def work(self, batch: Batch) -> dict[str, jax.Array]:
        is_word = batch["passage"] > 0
        return {"tokens": is_word.sum(), "fill": is_word.mean()}
