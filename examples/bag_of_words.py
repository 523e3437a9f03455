"""A whole system: an option scores the dot product of its mean word vector and the dialogue's.

dream-jax train --config=tiny --plugin=examples/bag_of_words.py --data=sample --workdir=runs/bag
"""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax import Config, Learner, Neural, Plugin, Question, WordExamples

Arrays = dict[str, jax.Array]


class BagOfWords(Learner):
    def __init__(self, config: Config, words: list[str]):
        self.config, self.words = config, words
        self.shapes = {"vectors": (len(words), config["bag.size"])}

    def to_json(self) -> dict[str, list[str]]:
        return {"words": self.words}

    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        rng = np.random.default_rng(self.config.train.seed)
        if not frozen_only:
            yield "vectors", rng.normal(size=self.shapes["vectors"])

    def encode(self, questions: Sequence[Question]) -> WordExamples:
        return WordExamples(questions, {word: n for n, word in enumerate(self.words)})

    def scores(self, params: Arrays, batch: Arrays) -> jax.Array:
        def mean(ids: jax.Array) -> jax.Array:
            is_word = ids[..., None] > 0
            return (params["vectors"][ids] * is_word).sum(-2) / jnp.maximum(is_word.sum(-2), 1)

        scores_BC = jnp.einsum("BD,BCD->BC", mean(batch["passage"]), mean(batch["options"]))
        return jnp.where(batch["options"].any(-1), scores_BC, -1e30)

    def losses(self, params: Arrays, batch: Arrays, dropout: object) -> Arrays:
        return {"loss": -(batch["target"] * jax.nn.log_softmax(self.scores(params, batch))).sum()}


bag = Neural(
    new=lambda config, questions: BagOfWords(config, WordExamples.words(questions)),
    saved=lambda config, record: BagOfWords(config, **record),
)
PLUGIN = Plugin(systems={"bag": bag}, keys={"system": "bag", "bag.size": 64, "train.rows": 16})
