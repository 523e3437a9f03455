"""Each token's log-probability: the largest arrays of a step, so each is made once and kept small.

Logits are in the compute precision and never leave the device that made them.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from dream_jax.nn import placement
from dream_jax.nn.learner import Batch
from dream_jax.transformer.products import product

MAX_LOGIT_BYTES = 2**31  # Past this on one device, the backward pass makes the logits again.
_SPARSE_CHUNKS = 16
_MATRIX_UNIT = 128


def _masked(logits_NV: jax.Array, words: int) -> jax.Array:
    """In float32, which XLA works out wherever it is read and does not store."""
    logits_NV = logits_NV.astype(jnp.float32)
    V = logits_NV.shape[1]
    return logits_NV if words == V else jnp.where(jnp.arange(V) < words, logits_NV, -1e30)


def _totals(logits_NV: jax.Array, token_N: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's log-sum-exp, and its token's logit. A GPU reads the logits once for both."""
    if not placement.on_gpu():
        chosen_N1 = jnp.take_along_axis(logits_NV, token_N[:, None], axis=1)
        return jax.nn.logsumexp(logits_NV, axis=1), chosen_N1[:, 0]

    def join(a: tuple, b: tuple) -> tuple:
        """Each is a peak, the sum of exponentials relative to that peak, and a token's logit."""
        ratio = jnp.exp(-jnp.abs(a[0] - b[0]))
        total = jnp.where(a[0] > b[0], a[1] + ratio * b[1], b[1] + ratio * a[1])
        return jnp.maximum(a[0], b[0]), total, a[2] + b[2]

    chosen_NV = jnp.where(token_N[:, None] == jnp.arange(logits_NV.shape[1]), logits_NV, 0)
    terms = logits_NV, jnp.ones_like(logits_NV), chosen_NV
    peak_N, sum_N, chosen_N = jax.lax.reduce(terms, (-1e30, 0.0, 0.0), join, [1])
    return peak_N + jnp.log(sum_N), chosen_N


def _forward(
    words: int, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array
) -> tuple[jax.Array, tuple]:
    logits_NV = product("ND,VD->NV", hidden_ND, table_VD)
    total_N, chosen_N = _totals(_masked(logits_NV, words), token_N)
    return chosen_N - total_N, (hidden_ND, token_N, table_VD, logits_NV, total_N)


def _backward(words: int, saved: tuple, g_N: jax.Array) -> tuple:
    hidden_ND, token_N, table_VD, logits_NV, total_N = saved
    # Else XLA would share the forward pass's float32 logits with this one, and so store them.
    logits_NV, g_N = jax.lax.optimization_barrier((logits_NV, g_N))
    probability_NV = jnp.exp(_masked(logits_NV, words) - total_N[:, None])
    is_token_NV = token_N[:, None] == jnp.arange(len(table_VD))
    d_NV = (g_N[:, None] * (is_token_NV - probability_NV)).astype(logits_NV.dtype)
    return product("NV,VD->ND", d_NV, table_VD), None, product("NV,ND->VD", d_NV, hidden_ND)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_probs(words: int, hidden: jax.Array, token: jax.Array, table: jax.Array) -> jax.Array:
    """Rows of the table past `words` are padding."""
    return _forward(words, hidden, token, table)[0]


_log_probs.defvjp(_forward, _backward)


def _chunked(x: jax.Array, chunks: int) -> jax.Array:
    x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
    return x.reshape(chunks, -1, *x.shape[1:])


def _of_all(words: int, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array) -> jax.Array:
    chunks = -(-len(token_N) * len(table_VD) * table_VD.itemsize // MAX_LOGIT_BYTES)
    if chunks == 1:
        return _log_probs(words, hidden_ND, token_N, table_VD)
    one = jax.checkpoint(lambda chunk: _log_probs(words, *chunk, table_VD))
    inputs = _chunked(hidden_ND, chunks), _chunked(token_N, chunks)
    return jax.lax.map(one, inputs).reshape(-1)[: len(token_N)]


def _where_needed(function: Callable, hidden_ND: jax.Array, token_N: jax.Array) -> tuple:
    """Takes the needed tokens first, in chunks, and skips the chunks that hold none."""
    order_N = jnp.argsort(token_N < 0)

    def one(chunk: list[jax.Array]) -> tuple:
        hidden, token, needed = chunk
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, hidden, token))
        return jax.lax.cond(needed.any(), lambda: function(hidden, token), lambda: zeros)

    inputs = hidden_ND, jnp.maximum(token_N, 0), token_N >= 0
    results = jax.lax.map(one, [_chunked(x[order_N], _SPARSE_CHUNKS) for x in inputs])
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[jnp.argsort(order_N)], results)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _of_few(words: int, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array) -> jax.Array:
    """For the tokens that are not -1, under a table that gets no gradient."""
    return _where_needed(lambda *x: [_log_probs(words, *x, table_VD)], hidden_ND, token_N)[0]


def _few_forward(
    words: int, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array
) -> tuple:
    """A log-probability depends on one hidden state, so its slope is all that has to be kept."""

    def with_slope(hidden: jax.Array, token: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_prob, saved = _forward(words, hidden, token, table_VD)
        return log_prob, _backward(words, saved, jnp.ones_like(log_prob))[0]

    return _where_needed(with_slope, hidden_ND, token_N)


_of_few.defvjp(
    _few_forward, lambda _, slope, g: ((g[:, None] * slope).astype(slope.dtype), None, None)
)


@jax.named_scope("vocabulary")
def token_log_probs(
    hidden_BTD: jax.Array, table_VD: jax.Array, batch: Batch, needed_BT: jax.Array | None = None
) -> jax.Array:
    """Each token's log-probability given its parent: [B, T].

    With `needed_BT` only those tokens' values hold, and the table gets no gradient.
    """
    words, dtype = len(table_VD), hidden_BTD.dtype
    if dtype != jnp.float32:
        # GPT-2's logits lie near -100, where bfloat16 counts in halves. Without the mean row they
        # lie near 0, and the softmax is the same.
        table_VD = table_VD - jax.lax.stop_gradient(table_VD.mean(0, dtype=jnp.float32))
    padding = 0 if placement.on_cpu() else -words % _MATRIX_UNIT
    table_VD = jnp.pad(table_VD.astype(dtype), ((0, padding), (0, 0)))
    parent_BTD = jax.vmap(lambda row, parent: row[parent])(hidden_BTD, batch["parent"])
    token_BT = batch["token"] if needed_BT is None else jnp.where(needed_BT, batch["token"], -1)

    def of_rows(parent: jax.Array, token: jax.Array, table: jax.Array) -> jax.Array:
        log_probs = _of_all if needed_BT is None else _of_few
        return log_probs(words, parent.reshape(token.size, -1), token.ravel(), table).reshape(
            token.shape
        )

    divides = token_BT.shape[1] % placement.axis_size("tensor") == 0
    tokens = P(placement.ROW_AXES, "tensor" if divides else None)
    return placement.on_each_device(of_rows, (tokens, tokens, P()), tokens)(
        parent_BTD, token_BT, table_VD
    )
