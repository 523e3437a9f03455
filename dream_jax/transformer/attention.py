"""Attention in the form that XLA compiles for any device. kernels.py has the fused ones."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.products import product

_QUERY_BLOCKS = 4
_SIGNS = np.array([[-1], [1]], np.float32)


class Form(NamedTuple):
    scale: float
    causal: bool  # The mask hides every later key, so a kernel need not look at them.
    dropout_rate: float = 0


def rotate(x_BTHK: jax.Array, position_BT: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Rotary positions, pairing feature i with feature i + K/2."""
    angle = position_BT[:, :, None, None, None] * np.asarray(frequencies, np.float32)
    halves = x_BTHK.astype(jnp.float32).reshape(*x_BTHK.shape[:3], 2, -1)
    # A flip fuses with the norm beside it, which splitting and joining would not.
    turned = halves * jnp.cos(angle) + halves[:, :, :, ::-1] * _SIGNS * jnp.sin(angle)
    return turned.reshape(x_BTHK.shape).astype(x_BTHK.dtype)


def xla_attention(
    form: Form,
    q_BTHK: jax.Array,
    k_BSGK: jax.Array,
    v_BSGK: jax.Array,
    mask_BTS: jax.Array,
    dropout: Dropout,
) -> jax.Array:
    B, T, H, K = q_BTHK.shape
    G = k_BSGK.shape[2]
    # The query heads of a key-value head are extra queries of one product.
    q_BGNK = q_BTHK.reshape(B, T, G, -1).swapaxes(1, 2).reshape(B, G, -1, K)
    k_BGSK, v_BGSK = k_BSGK.swapaxes(1, 2), v_BSGK.swapaxes(1, 2)
    out_BGNK = _attend(form, q_BGNK, k_BGSK, v_BGSK, mask_BTS, dropout)
    return out_BGNK.reshape(B, G, T, -1).swapaxes(1, 2).reshape(B, T, H, K)


def _blocks(form: Form, T: int, N: int) -> Iterator[tuple[int, int, slice]]:
    """Each block's first token, the token past its last, and its queries. It skips later keys."""
    step = max(128, -(-T // _QUERY_BLOCKS)) if form.causal else T
    for start in range(0, T, step):
        stop = min(start + step, T)
        yield start, stop, slice(start * N // T, stop * N // T)


def _forward(
    form: Form,
    q_BGNK: jax.Array,
    k_BGSK: jax.Array,
    v_BGSK: jax.Array,
    mask_BTS: jax.Array,
    dropout: Dropout,
) -> tuple[jax.Array, tuple]:
    T, N, dtype = k_BGSK.shape[2], q_BGNK.shape[2], q_BGNK.dtype
    blocks, totals, sums = [], [], []
    for start, stop, queries in reversed(list(_blocks(form, T, N))):
        # Cut from the block before's keys, which are fewer to read than the whole row's.
        k_BGSK, v_BGSK = jax.lax.optimization_barrier((k_BGSK[:, :, :stop], v_BGSK[:, :, :stop]))
        logits = product("BGNK,BGSK->BGNS", q_BGNK[:, :, queries], k_BGSK, jnp.float32)
        mask_B1NS = mask_BTS[:, None, start:stop, :stop].repeat(N // T, axis=2)
        logits = jnp.where(mask_B1NS, logits * form.scale, -1e30)
        exp_BGNS = jnp.exp(logits - logits.max(-1, keepdims=True)).astype(dtype)
        # Else XLA would keep the float32 logits, and work this out again wherever it is read.
        exp_BGNS = jax.lax.optimization_barrier(exp_BGNS)
        kept_BGNS = dropout.at(start)(exp_BGNS, form.dropout_rate)
        blocks.append((k_BGSK, v_BGSK, exp_BGNS, kept_BGNS))
        totals.append(exp_BGNS.sum(-1, keepdims=True, dtype=jnp.float32))
        sums.append(product("BGNS,BGSK->BGNK", kept_BGNS, v_BGSK))
    # The softmax's division comes last, where the array is smaller.
    total_BGN1 = jnp.concatenate(totals[::-1], axis=2)
    out_BGNK = (jnp.concatenate(sums[::-1], axis=2) / total_BGN1).astype(dtype)
    return out_BGNK, (q_BGNK, blocks[::-1], total_BGN1, out_BGNK)


def _backward(form: Form, saved: tuple, d_out_BGNK: jax.Array) -> tuple:
    """JAX's own gradient would keep float32 weights, and read them once more for their sum."""
    q_BGNK, blocks, total_BGN1, out_BGNK = saved
    keys = blocks[-1][0].shape
    T, N, dtype = keys[2], q_BGNK.shape[2], q_BGNK.dtype
    d_sum_BGNK = (d_out_BGNK / total_BGN1).astype(dtype)
    mean_BGN1 = (d_sum_BGNK.astype(jnp.float32) * out_BGNK).sum(-1, keepdims=True)
    d_q, d_k, d_v = [], jnp.zeros(keys), jnp.zeros(keys)  # Summed in float32.
    for (_, stop, queries), block in zip(_blocks(form, T, N), blocks, strict=True):
        k_BGSK, v_BGSK, exp_BGNS, kept_BGNS = block
        d_sum, later_keys = d_sum_BGNK[:, :, queries], ((0, 0), (0, 0), (0, T - stop), (0, 0))
        d_kept = product("BGNK,BGSK->BGNS", d_sum, v_BGSK).astype(jnp.float32)
        d_logits = (form.scale * (kept_BGNS * d_kept - exp_BGNS * mean_BGN1[:, :, queries])).astype(
            dtype
        )
        d_q.append(product("BGNS,BGSK->BGNK", d_logits, k_BGSK))
        d_k += jnp.pad(product("BGNS,BGNK->BGSK", d_logits, q_BGNK[:, :, queries]), later_keys)
        d_v += jnp.pad(product("BGNS,BGNK->BGSK", kept_BGNS, d_sum), later_keys)
    return jnp.concatenate(d_q, axis=2), d_k.astype(dtype), d_v.astype(dtype), None, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    form: Form,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: jax.Array,
    dropout: Dropout,
) -> jax.Array:
    return _forward(form, q, k, v, mask, dropout)[0]


_attend.defvjp(_forward, _backward)
