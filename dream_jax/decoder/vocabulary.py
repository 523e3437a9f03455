"""Each token's log-probability: the largest arrays of a step, so each is made once and kept small.

Logits never leave the device that made them. Those that a score reads are float32.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from dream_jax.nn import placement
from dream_jax.transformer.ops.plain import Logits, Ops, with_gradient

MAX_LOGIT_BYTES = 2**31  # Past this on one device, the backward pass makes the logits again.


def _of_all(
    log_probs: Callable, chunks: int, hidden_ND: jax.Array, token_N: jax.Array, table: jax.Array
) -> jax.Array:
    if chunks == 1:
        return log_probs(hidden_ND, token_N, table)

    def chunked(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(chunks, -1, *x.shape[1:])

    one = jax.checkpoint(lambda chunk: log_probs(*chunk, table))
    return jax.lax.map(one, (chunked(hidden_ND), chunked(token_N))).reshape(-1)[: len(token_N)]


def _few_forward(
    log_probs: Callable, chunks: int, hidden_ND: jax.Array, token_N: jax.Array, table: jax.Array
) -> tuple:
    """Takes the tokens that are not -1 first, a chunk at a time, and stops when it has them all.

    A log-probability depends on one hidden state, so its slope is all that has to be kept.
    """
    N = len(token_N)
    size = max(-(-N // chunks), min(N, 32))
    order_N = jnp.argsort(token_N < 0)

    def one(n: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        at = jax.lax.dynamic_slice_in_dim(order_N, n * size, size)
        tokens = jnp.maximum(token_N[at], 0)
        log_prob, backward = jax.vjp(lambda h: log_probs(h, tokens, table), hidden_ND[at])
        (slope,) = backward(jnp.ones_like(log_prob))
        return found[0].at[at].set(log_prob), found[1].at[at].set(slope)

    needed = -(-(token_N >= 0).sum() // size)
    return jax.lax.fori_loop(0, needed, one, (jnp.zeros(N), jnp.zeros_like(hidden_ND)))


def _few_backward(log_probs: Callable, chunks: int, slope_ND: jax.Array, d_N: jax.Array) -> tuple:
    return (d_N[:, None] * slope_ND).astype(slope_ND.dtype), None, None


_of_few = with_gradient(_few_forward, _few_backward, static=2)


@jax.named_scope("vocabulary")
def token_log_probs(
    ops: Ops,
    before_BTD: jax.Array,
    table_VD: jax.Array,
    token_BT: jax.Array,
    needed_BT: jax.Array | None = None,
    exact: bool = True,
    cap: float = 0,
) -> jax.Array:
    """Each token's log-probability given the hidden state before it: [B, T].

    With `needed_BT` only those tokens' values hold, and the table gets no gradient. Unless they
    must be `exact`, the logits are kept in the type of the hidden states.
    """
    dtype = before_BTD.dtype
    kept = jnp.dtype(jnp.float32 if exact else dtype)
    log_probs = functools.partial(ops.log_probs, Logits(kept, cap))
    if dtype != jnp.float32 and not cap and not (exact and table_VD.dtype == dtype):
        # GPT-2's logits lie near -100, where bfloat16 counts in halves. Without the mean row they
        # lie near 0, and the softmax is the same.
        table_VD = table_VD - jax.lax.stop_gradient(table_VD.mean(0, dtype=jnp.float32))
    token_BT = token_BT if needed_BT is None else jnp.where(needed_BT, token_BT, -1)

    def of_rows(before: jax.Array, token: jax.Array, table: jax.Array) -> jax.Array:
        chunks = -(-token.size * len(table) * kept.itemsize // MAX_LOGIT_BYTES)
        inputs = before.reshape(token.size, -1), token.ravel(), table
        if needed_BT is None:
            return _of_all(log_probs, chunks, *inputs).reshape(token.shape)
        return _of_few(log_probs, max(chunks, ops.sparse_chunks), *inputs).reshape(token.shape)

    divides = token_BT.shape[1] % placement.axis_size("tensor") == 0
    tokens = P(placement.ROW_AXES, "tensor" if divides else None)
    sharded = placement.on_each_device(of_rows, (tokens, tokens, P()), tokens)
    return sharded(before_BTD, token_BT, table_VD.astype(dtype))
