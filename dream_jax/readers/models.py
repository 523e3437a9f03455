"""The three readers. Each maps a batch of word ids, with 0 for padding, to scores [B, C].

The published random weights were meant for RACE. On DREAM, with a fourteenth of its questions, a
reader that starts from them memorises the answers before it learns to match words. So each has a
`matching_start`, under which it already compares an option's words with the passage's.
"""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ReaderConfig
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch

Values = dict[str, np.ndarray]

WORDS_PER_SENTENCE = 4  # A row of L words has room for L / 4 sentences.


def uniform(rngs: nnx.Rngs, limit: float, *shape: int) -> nnx.Param:
    return nnx.Param(jax.random.uniform(rngs.params(), shape, minval=-limit, maxval=limit))


class Bidirectional(nnx.Module):
    """A GRU or an LSTM. Each parameter's first axis is the direction, and both share one scan."""

    def __init__(self, kind: Literal["gru", "lstm"], inputs: int, hidden: int, rngs: nnx.Rngs):
        def weights(*shape: int) -> nnx.Param:
            if kind == "gru":
                return nnx.Param(0.1 * jax.random.normal(rngs.params(), shape))
            return uniform(rngs, hidden**-0.5, *shape)

        gates = hidden * (3 if kind == "gru" else 4)
        self.kind = kind
        self.input = weights(2, inputs, gates)
        self.recurrent = weights(2, hidden, gates)
        self.bias = nnx.Param(jnp.zeros((2, gates))) if kind == "gru" else weights(2, gates)

    def __call__(
        self, x: jax.Array, segment: jax.Array, dropout: Dropout | None = None, rate: float = 0
    ) -> jax.Array:
        """[..., L, inputs] to [..., L, 2 * hidden]. The state restarts wherever `segment` changes.

        Padding has segment 0, so it is a segment of its own, and its output is zero.
        """
        L = x.shape[-2]
        segment_NL = jnp.broadcast_to(segment, x.shape[:-1]).reshape(-1, L)
        inputs, continues = [], []
        for direction, step in enumerate((1, -1)):
            seen = dropout.at(direction)(x, rate) if dropout else x
            projected = seen.reshape(-1, L, x.shape[-1]) @ self.input[direction]
            inputs.append((projected + self.bias[direction])[:, ::step].swapaxes(0, 1))
            ordered_NL = segment_NL[:, ::step]
            continues.append((ordered_NL == jnp.roll(ordered_NL, 1, axis=1)).T[..., None])
        zero = jnp.zeros((2, len(segment_NL), self.recurrent.shape[1]))
        steps = jnp.stack(inputs, axis=1), jnp.stack(continues, axis=1)
        _, states = jax.lax.scan(self._step, (zero, zero), steps)
        out_NLD = jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)
        return (out_NLD * (segment_NL > 0)[..., None]).reshape(*x.shape[:-1], -1)

    def _step(
        self, carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        projected, continues = inputs
        h, cell = (state * continues for state in carry)
        recurrent = h @ self.recurrent[...]
        if self.kind == "gru":
            (xr, xu, xc), (hr, hu, hc) = jnp.split(projected, 3, -1), jnp.split(recurrent, 3, -1)
            update = jax.nn.sigmoid(xu + hu)
            h = (1 - update) * h + update * jnp.tanh(xc + jax.nn.sigmoid(xr + hr) * hc)
        else:
            admit, keep, new, emit = jnp.split(projected + recurrent, 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
            h = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (h, cell), h


def attend(queries: jax.Array, keys: jax.Array, is_real: jax.Array) -> jax.Array:
    """For each query, the keys' mean under unscaled dot-product attention. With no keys, zero."""
    logits = jnp.where(is_real[..., None, :], queries @ keys.swapaxes(-1, -2), -1e30)
    return jax.nn.softmax(logits) * is_real[..., None, :] @ keys


def at_last_word(states: jax.Array, ids: jax.Array) -> jax.Array:
    last = jnp.maximum((ids > 0).sum(-1) - 1, 0)
    return jnp.take_along_axis(states, last[..., None, None], axis=-2)[..., 0, :]


def final(states: jax.Array, ids: jax.Array) -> jax.Array:
    """Each direction's state once it has read everything."""
    half = states.shape[-1] // 2
    return jnp.concatenate([at_last_word(states, ids)[..., :half], states[..., 0, half:]], axis=-1)


class AttentiveReader(nnx.Module):
    """The Stanford Attentive Reader or, with `gated`, the Gated-Attention Reader."""

    def __init__(self, config: ReaderConfig, words: int, size: int, gated: bool, rngs: nnx.Rngs):
        D = 2 * config.hidden
        self.embedding = nnx.Param(jnp.zeros((words, size)))
        self.hops = nnx.List(
            Bidirectional("gru", D if hop else size, config.hidden, rngs)
            for hop in range(config.hops if gated else 1)
        )
        self.question = Bidirectional("gru", size, config.hidden, rngs)
        self.option = Bidirectional("gru", size, config.hidden, rngs)
        self.to_passage = uniform(rngs, 0.01, D, D)
        self.to_option = uniform(rngs, 0.01, D, D)
        self.gated, self.rate = gated, config.dropout

    def __call__(self, batch: Batch, dropout: Dropout) -> jax.Array:
        passage, question, options = batch["passage"], batch["question"], batch["options"]
        table = self.embedding[...]
        question_BWD = self.question(table[question], question > 0, dropout.at(0), self.rate)
        options_BCWD = self.option(table[options], options > 0, dropout.at(1), self.rate)
        passage_BLD = table[passage]
        for n, hop in enumerate(self.hops):
            passage_BLD = hop(passage_BLD, passage > 0, dropout.at(2 + n), self.rate)
            if self.gated:
                passage_BLD *= attend(passage_BLD, question_BWD, question > 0)
        # The released Gated-Attention code takes both directions at the last word.
        query_BD = (at_last_word if self.gated else final)(question_BWD, question)
        summary_B1D = attend((query_BD @ self.to_passage[...])[:, None], passage_BLD, passage > 0)
        return (summary_B1D @ self.to_option[...] * final(options_BCWD, options)).sum(-1)

    def matching_start(self, random: Values) -> Values:
        """The passage and the options get one slow GRU, and the score is their dot product."""
        H = random["option.recurrent"].shape[1]

        def by_gate(reset: float, update: float, candidate: float) -> np.ndarray:
            return np.repeat([reset, update, candidate], H)

        # With its update gate nearly shut, a GRU keeps a running mean of some eight words.
        slow = {
            "input": random["option.input"] * by_gate(0.2, 0.2, 1),
            "recurrent": random["option.recurrent"] * 0.2,
            "bias": random["option.bias"] + by_gate(0, -2, 0),
        }
        grus = "hops.0", "question", "option"
        start = {f"{gru}.{part}": value for gru in grus for part, value in slow.items()}
        if self.gated:  # The question's states multiply the passage's, so they start near one.
            start["question.bias"] = random["question.bias"] + by_gate(0, 0, 2)
        return start | {"to_option": 4 * np.eye(2 * H)}


class CoMatching(nnx.Module):
    """A passage stays one row of words, and the LSTMs restart at each sentence."""

    def __init__(self, config: ReaderConfig, words: int, size: int, rngs: nnx.Rngs):
        D = 2 * config.hidden
        self.embedding = nnx.Param(jnp.zeros((words, size)))
        self.encoder = Bidirectional("lstm", size, config.hidden, rngs)
        self.match_kernel = uniform(rngs, (2 * D) ** -0.5, 2 * D, 2 * D)
        self.match_bias = uniform(rngs, (2 * D) ** -0.5, 2 * D)
        self.low = Bidirectional("lstm", 4 * D, config.hidden, rngs)
        self.high = Bidirectional("lstm", D, config.hidden, rngs)
        self.score = uniform(rngs, D**-0.5, D)
        self.rate = config.dropout

    def __call__(self, batch: Batch, dropout: Dropout) -> jax.Array:
        def encode(ids: jax.Array, segment: jax.Array, site: int) -> jax.Array:
            vectors = self.embedding[...][ids]
            # The released code drops out twice in a row.
            return self.encoder(dropout.at(site)(vectors, 1 - (1 - self.rate) ** 2), segment)

        sentence_B1L = batch["sentence"][:, None]
        passage_B1LD = encode(batch["passage"][:, None], sentence_B1L, 0)

        def match(ids: jax.Array, site: int) -> jax.Array:
            y = attend(passage_B1LD, encode(ids, ids > 0, site), ids > 0)
            both = jnp.concatenate([y - passage_B1LD, y * passage_B1LD], axis=-1)
            return jax.nn.relu(both @ self.match_kernel[...] + self.match_bias[...])

        matches = match(batch["options"], 1), match(batch["question"][:, None], 2)
        matched_BCLD = jnp.concatenate(jnp.broadcast_arrays(*matches), -1)
        low_BCLD = self.low(dropout.at(3)(matched_BCLD, self.rate), sentence_B1L)

        S = sentence_B1L.shape[-1] // WORDS_PER_SENTENCE
        pool = jax.vmap(lambda x_LCD, sentence_L: jax.ops.segment_max(x_LCD, sentence_L - 1, S))
        pooled_BCSD = pool(low_BCLD.swapaxes(1, 2), batch["sentence"]).swapaxes(1, 2)
        is_real_B1S = jnp.arange(S) < sentence_B1L.max(-1, keepdims=True)
        high_BCSD = self.high(jnp.where(is_real_B1S[..., None], pooled_BCSD, 0), is_real_B1S)
        # An LSTM's outputs are above -1, so padding never gives the maximum.
        return jnp.where(is_real_B1S[..., None], high_BCSD, -1).max(2) @ self.score[...]

    def matching_start(self, random: Values) -> Values:
        """Each matching feature rises with the product of a word's state and its match's."""
        of_difference, of_product = np.split(random["match_kernel"], 2)
        kernel = np.concatenate([0.2 * of_difference, of_product + 20 / len(of_product)])
        return {"match_kernel": kernel, "match_bias": np.zeros_like(random["match_bias"])}


MODELS: dict[str, Callable[..., AttentiveReader | CoMatching]] = {
    "sar": functools.partial(AttentiveReader, gated=False),
    "gar": functools.partial(AttentiveReader, gated=True),
    "comatch": CoMatching,
}
