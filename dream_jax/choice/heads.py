"""The table of heads: trained parameters on top of the network, whose scores are added up."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.choice.outputs import Outputs, spans_of
from dream_jax.config import Config
from dream_jax.encoder.pooler import Pooler
from dream_jax.transformer.weights import random_value


class Head(NamedTuple):
    """A head with no `score` only owns parameters, for a loss term to read."""

    initial: Callable[[Config, int], Mapping[str, np.ndarray]]  # By name, given the model's width.
    score: Callable[[Outputs, Config], jax.Array] | None = None  # [B, T]
    reads_log_probs: bool = False  # Those of the options' own tokens.


def _linear_start(config: Config, width: int) -> dict[str, np.ndarray]:
    """No bias: the softmax over options ignores it, and Adam would feed it rounding noise."""
    return {"head": random_value("head", (width,), config.train.seed, config.model.head_init)}


def _linear(outputs: Outputs, config: Config) -> jax.Array:
    """It skips the final norm's gains. GPT-2's make a few features vary a hundred times more than
    the rest, and a head that reads those learns nothing else."""
    return _weighed(outputs.plain_BTD * config.model.head_scale, outputs, config)


def _weighed(features_BTD: jax.Array, outputs: Outputs, config: Config) -> jax.Array:
    D = features_BTD.shape[-1]
    # A question's options share one mask, so that dropout favours none of them.
    index_BTD = outputs.batch["question"][:, :, None] * D + jnp.arange(D)
    features_BTD = outputs.dropout(features_BTD, config.model.dropout, index_BTD)
    return (features_BTD * outputs.params["head"]).sum(-1)


def _likelihood_start(config: Config, width: int) -> dict[str, np.ndarray]:
    """The weights of an option's log-likelihood and of its length."""
    return {"likelihood": np.array([config.model.likelihood_init, 0], np.float32)}


def _likelihood(outputs: Outputs, config: Config) -> jax.Array:
    (scale, per_token), weight_BT = outputs.params["likelihood"], outputs.batch["option_weight"]
    term_BT = jnp.where(weight_BT > 0, scale * weight_BT * outputs.log_prob_BT + per_token, 0)
    # An option is a leaf, so the subtree of each of its tokens ends where it does.
    row_sums = jax.vmap(lambda terms, last: jax.ops.segment_sum(terms, last, len(terms)))
    return row_sums(term_BT, outputs.batch["end"] - 1)


def _pooling(pooler: Pooler) -> Head:
    def score(outputs: Outputs, config: Config) -> jax.Array:
        if pooler.takes_mean:
            seen_BTS = spans_of(outputs.batch).mask()
            share_BTS = seen_BTS / seen_BTS.sum(-1, keepdims=True)
            pooled_BTD = jnp.matmul(share_BTS, outputs.hidden_BTD, precision="highest")
        else:
            pooled_BTD = jax.vmap(lambda row, n: row[n])(outputs.hidden_BTD, outputs.batch["first"])
        # The bias is kept only so that scores equal the folder's own.
        bias = jax.lax.stop_gradient(outputs.params["head_bias"])
        return _weighed(pooler.features(outputs.params, pooled_BTD), outputs, config) + bias

    return Head(lambda config, _: pooler.random(config.train.seed, config.model.head_init), score)


def heads_of(config: Config, pooler: Pooler | None) -> dict[str, Head]:
    """A plug-in's head replaces ours of the same name."""
    heads = {"linear": _pooling(pooler) if pooler else Head(_linear_start, _linear)}
    if config.model.score == "likelihood":
        heads["likelihood"] = Head(_likelihood_start, _likelihood, reads_log_probs=True)
    return heads | config.added("heads")
