"""Two ways to attend without keeping a float32 weight for every pair of tokens."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P

from dream_jax.nn import placement
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.remat import costly
from dream_jax.transformer.ops.plain import HIDDEN, Form, Ops, with_gradient
from dream_jax.transformer.spans import Spans

# Splash's blocks need it. cuDNN's masked backward pass is reported to give NaN at 64 past one.
_ROW_MULTIPLE = 128


def fused(kernel: Callable, form: Form, q: Array, k: Array, v: Array, spans: Spans) -> Array:
    """Gives a device's own kernel its share of the rows and heads, at a length that it takes."""
    T = q.shape[1]
    extra = -T % _ROW_MULTIPLE
    inputs = [jnp.pad(x, ((0, 0), (0, extra), (0, 0), (0, 0))) for x in (q, k, v)]
    rows, heads = P(placement.ROW_AXES), P(placement.ROW_AXES, None, "tensor")
    shares = heads, heads, heads, rows
    sharded = placement.on_each_device(functools.partial(kernel, form), shares, heads)
    return sharded(*inputs, spans.padded(extra))[:, :T]


def in_blocks(
    ops: Ops, form: Form, q: Array, k: Array, v: Array, spans: Spans, dropout: Dropout
) -> Array:
    """Keeps narrow weights (GPU: 25%), and each block of queries skips later keys (CPU: 15%).

    A block has its own stream of dropout, so only the first one's masks are the plain form's.
    """
    (B, T, H, K), G = q.shape, k.shape[2]
    # The query heads of a key-value head are extra queries of one product.
    q_BGNK = q.reshape(B, T, G, -1).swapaxes(1, 2).reshape(B, G, -1, K)
    mask_BTS = spans.mask(form.window)
    out_BGNK = _attend(ops, form, q_BGNK, k.swapaxes(1, 2), v.swapaxes(1, 2), mask_BTS, dropout)
    return out_BGNK.reshape(B, G, T, -1).swapaxes(1, 2).reshape(B, T, H, K)


def _blocks(ops: Ops, form: Form, T: int, N: int) -> Iterator[tuple[int, int, slice]]:
    """Each block's first token, the token past its last, and its queries."""
    step = max(128, -(-T // ops.query_blocks)) if form.causal else T
    for start in range(0, T, step):
        stop = min(start + step, T)
        yield start, stop, slice(start * N // T, stop * N // T)


def _forward(
    ops: Ops,
    form: Form,
    q_BGNK: Array,
    k_BGSK: Array,
    v_BGSK: Array,
    mask_BTS: Array,
    dropout: Dropout,
) -> tuple:
    T, N, dtype = k_BGSK.shape[2], q_BGNK.shape[2], q_BGNK.dtype
    blocks, totals, sums = [], [], []
    for start, stop, queries in reversed(list(_blocks(ops, form, T, N))):
        # Cut from the block before's keys, which are fewer to read than the whole row's.
        k_BGSK, v_BGSK = jax.lax.optimization_barrier((k_BGSK[:, :, :stop], v_BGSK[:, :, :stop]))
        logits = ops.product("BGNK,BGSK->BGNS", q_BGNK[:, :, queries], k_BGSK, jnp.float32)
        mask_B1NS = mask_BTS[:, None, start:stop, :stop].repeat(N // T, axis=2)
        logits = jnp.where(mask_B1NS, logits * form.scale, HIDDEN)
        exp_BGNS = jnp.exp(logits - logits.max(-1, keepdims=True)).astype(dtype)
        # Else XLA would keep the float32 logits, and work this out again wherever it is read.
        exp_BGNS = costly(jax.lax.optimization_barrier(exp_BGNS))
        kept_BGNS = dropout.at(start)(exp_BGNS, form.dropout_rate)
        blocks.append((k_BGSK, v_BGSK, exp_BGNS))
        totals.append(exp_BGNS.sum(-1, keepdims=True, dtype=jnp.float32))
        sums.append(ops.product("BGNS,BGSK->BGNK", kept_BGNS, v_BGSK))
    # The softmax's division comes last, where the array is smaller.
    total_BGN1 = costly(jnp.concatenate(totals[::-1], axis=2))
    out_BGNK = costly((jnp.concatenate(sums[::-1], axis=2) / total_BGN1).astype(dtype))
    return out_BGNK, (q_BGNK, blocks[::-1], total_BGN1, out_BGNK, dropout)


def _backward(ops: Ops, form: Form, saved: tuple, d_out_BGNK: Array) -> tuple:
    q_BGNK, blocks, total_BGN1, out_BGNK, dropout = saved
    keys = blocks[-1][0].shape
    T, N, dtype = keys[2], q_BGNK.shape[2], q_BGNK.dtype
    d_sum_BGNK = (d_out_BGNK / total_BGN1).astype(dtype)
    mean_BGN1 = (d_sum_BGNK.astype(jnp.float32) * out_BGNK).sum(-1, keepdims=True)
    d_q, d_k, d_v = [], jnp.zeros(keys), jnp.zeros(keys)  # Summed in float32.
    for (start, stop, queries), block in zip(_blocks(ops, form, T, N), blocks, strict=True):
        k_BGSK, v_BGSK, exp_BGNS = block
        kept_BGNS = dropout.at(start)(exp_BGNS, form.dropout_rate)
        d_sum, later_keys = d_sum_BGNK[:, :, queries], ((0, 0), (0, 0), (0, T - stop), (0, 0))
        d_kept = ops.product("BGNK,BGSK->BGNS", d_sum, v_BGSK).astype(jnp.float32)
        d_logits = form.scale * (kept_BGNS * d_kept - exp_BGNS * mean_BGN1[:, :, queries])
        d_logits = d_logits.astype(dtype)
        d_q.append(ops.product("BGNS,BGSK->BGNK", d_logits, k_BGSK))
        d_k += jnp.pad(ops.product("BGNS,BGNK->BGSK", d_logits, q_BGNK[:, :, queries]), later_keys)
        d_v += jnp.pad(ops.product("BGNS,BGNK->BGSK", kept_BGNS, d_sum), later_keys)
    return jnp.concatenate(d_q, axis=2), d_k.astype(dtype), d_v.astype(dtype), None, None


_attend = with_gradient(_forward, _backward, static=2)
