"""Each token's log-probability: the largest arrays of a step, so each is made once and kept small.

Logits never leave the device that made them. Those that a score reads are float32.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from dream_jax.nn import placement
from dream_jax.transformer.products import product

MAX_LOGIT_BYTES = 2**31  # Past this on one device, the backward pass makes the logits again.
_MATRIX_UNIT = 128


class _Logits(NamedTuple):
    words: int  # Rows of the table past these are padding.
    dtype: DTypeLike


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
    kind: _Logits, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array
) -> tuple[jax.Array, tuple]:
    logits_NV = product("ND,VD->NV", hidden_ND, table_VD, kind.dtype)
    total_N, chosen_N = _totals(_masked(logits_NV, kind.words), token_N)
    return chosen_N - total_N, (hidden_ND, token_N, table_VD, logits_NV, total_N)


def _backward(kind: _Logits, saved: tuple, g_N: jax.Array) -> tuple:
    hidden_ND, token_N, table_VD, logits_NV, total_N = saved
    # Else XLA would share the forward pass's float32 logits with this one, and so store them.
    logits_NV, g_N = jax.lax.optimization_barrier((logits_NV, g_N))
    probability_NV = jnp.exp(_masked(logits_NV, kind.words) - total_N[:, None])
    is_token_NV = token_N[:, None] == jnp.arange(len(table_VD))
    d_NV = (g_N[:, None] * (is_token_NV - probability_NV)).astype(table_VD.dtype)
    return product("NV,VD->ND", d_NV, table_VD), None, product("NV,ND->VD", d_NV, hidden_ND)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_probs(kind: _Logits, hidden: jax.Array, token: jax.Array, table: jax.Array) -> jax.Array:
    return _forward(kind, hidden, token, table)[0]


_log_probs.defvjp(_forward, _backward)


def _chunked(x: jax.Array, chunks: int) -> jax.Array:
    x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
    return x.reshape(chunks, -1, *x.shape[1:])


def _fewest_chunks(kind: _Logits, tokens: int) -> int:
    return -(-tokens * kind.words * jnp.dtype(kind.dtype).itemsize // MAX_LOGIT_BYTES)


def _of_all(kind: _Logits, hidden_ND: jax.Array, token_N: jax.Array, table: jax.Array) -> jax.Array:
    if (chunks := _fewest_chunks(kind, len(token_N))) == 1:
        return _log_probs(kind, hidden_ND, token_N, table)
    one = jax.checkpoint(lambda chunk: _log_probs(kind, *chunk, table))
    inputs = _chunked(hidden_ND, chunks), _chunked(token_N, chunks)
    return jax.lax.map(one, inputs).reshape(-1)[: len(token_N)]


def _few_forward(
    kind: _Logits, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array
) -> tuple:
    """Takes the needed tokens first, a chunk at a time, and stops when it has them all.

    A log-probability depends on one hidden state, so its slope is all that has to be kept.
    """
    N = len(token_N)
    # Each chunk reads the whole table. A GPU's nearly always holds all the options of a batch.
    size = -(-N // max(16 if placement.on_cpu() else 4, _fewest_chunks(kind, N)))
    size = max(size, min(N, 32))
    order_N = jnp.argsort(token_N < 0)

    def one(n: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        at = jax.lax.dynamic_slice_in_dim(order_N, n * size, size)
        log_prob, saved = _forward(kind, hidden_ND[at], jnp.maximum(token_N[at], 0), table_VD)
        slope = _backward(kind, saved, jnp.ones_like(log_prob))[0]
        return found[0].at[at].set(log_prob), found[1].at[at].set(slope)

    chunks = -(-(token_N >= 0).sum() // size)
    return jax.lax.fori_loop(0, chunks, one, (jnp.zeros(N), jnp.zeros_like(hidden_ND)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _of_few(kind: _Logits, hidden_ND: jax.Array, token_N: jax.Array, table: jax.Array) -> jax.Array:
    """For the tokens that are not -1, under a table that gets no gradient."""
    return _few_forward(kind, hidden_ND, token_N, table)[0]


_of_few.defvjp(
    _few_forward, lambda _, slope, g: ((g[:, None] * slope).astype(slope.dtype), None, None)
)


@jax.named_scope("vocabulary")
def token_log_probs(
    before_BTD: jax.Array,
    table_VD: jax.Array,
    token_BT: jax.Array,
    needed_BT: jax.Array | None = None,
    exact: bool = True,
) -> jax.Array:
    """Each token's log-probability given the hidden state before it: [B, T].

    With `needed_BT` only those tokens' values hold, and the table gets no gradient. Unless they
    must be `exact`, the logits are kept in the type of the hidden states.
    """
    words, dtype = len(table_VD), before_BTD.dtype
    kind = _Logits(words, jnp.float32 if exact else dtype)
    if dtype != jnp.float32 and not (exact and table_VD.dtype == dtype):
        # GPT-2's logits lie near -100, where bfloat16 counts in halves. Without the mean row they
        # lie near 0, and the softmax is the same.
        table_VD = table_VD - jax.lax.stop_gradient(table_VD.mean(0, dtype=jnp.float32))
    padding = 0 if placement.on_cpu() else -words % _MATRIX_UNIT
    table_VD = jnp.pad(table_VD.astype(dtype), ((0, padding), (0, 0)))
    token_BT = token_BT if needed_BT is None else jnp.where(needed_BT, token_BT, -1)

    def of_rows(before: jax.Array, token: jax.Array, table: jax.Array) -> jax.Array:
        log_probs = _of_all if needed_BT is None else _of_few
        found_N = log_probs(kind, before.reshape(token.size, -1), token.ravel(), table)
        return found_N.reshape(token.shape)

    divides = token_BT.shape[1] % placement.axis_size("tensor") == 0
    tokens = P(placement.ROW_AXES, "tensor" if divides else None)
    return placement.on_each_device(of_rows, (tokens, tokens, P()), tokens)(
        before_BTD, token_BT, table_VD
    )
