"""Attention over packed trees: token i sees token j exactly when j <= i < end[j]."""

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.decoder.products import product
from dream_jax.nn.dropout import Dropout

_QUERY_BLOCKS = 4


def tree_mask(batch: dict, window: int, query_T: jax.Array, keys: int) -> jax.Array:
    """The [B, T, S] mask for the queries at the given indices."""
    mask = (jnp.arange(keys) <= query_T[:, None]) & (
        query_T[:, None] < batch["end"][:, None, :keys]
    )
    if window:
        mask &= batch["position"][:, query_T, None] - batch["position"][:, None, :keys] < window
    return mask


def rotate(x_BTHK: jax.Array, position_BT: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Rotary positions, pairing feature i with feature i + K/2."""
    angle = position_BT[:, :, None, None] * np.asarray(frequencies, np.float32)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    a, b = jnp.split(x_BTHK.astype(jnp.float32), 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x_BTHK.dtype)


def cudnn_attention(
    q_BTHK: jax.Array, k_BSGK: jax.Array, v_BSGK: jax.Array, batch: dict, window: int
) -> jax.Array:
    mask_BTS = tree_mask(batch, window, jnp.arange(q_BTHK.shape[1]), q_BTHK.shape[1])
    return jax.nn.dot_product_attention(
        q_BTHK, k_BSGK, v_BSGK, mask=mask_BTS[:, None], implementation="cudnn"
    )


def xla_attention(
    q_BTHK: jax.Array,
    k_BSGK: jax.Array,
    v_BSGK: jax.Array,
    batch: dict,
    window: int,
    dropout: Dropout,
    rate: float,
) -> jax.Array:
    """Takes the queries in blocks, each of which skips the keys that come after it."""
    B, T, H, K = q_BTHK.shape
    G = k_BSGK.shape[2]
    q_BGTRK = (q_BTHK * K**-0.5).reshape(B, T, G, H // G, K).swapaxes(1, 2)
    k_BGSK, v_BGSK = k_BSGK.swapaxes(1, 2), v_BSGK.swapaxes(1, 2)
    blocks = []
    step = max(128, -(-T // _QUERY_BLOCKS))
    for start in range(0, T, step):
        stop = min(start + step, T)
        # The R query heads of a key-value head are extra queries of one product.
        q_BGNK = q_BGTRK[:, :, start:stop].reshape(B, G, -1, K)
        mask_BNS = tree_mask(batch, window, jnp.arange(start, stop).repeat(H // G), stop)
        logits_BGNS = product("BGNK,BGSK->BGNS", q_BGNK, k_BGSK[:, :, :stop], jnp.float32)
        logits_BGNS += jnp.where(mask_BNS[:, None], 0, -1e30)
        exp_BGNS = jnp.exp(logits_BGNS - jax.lax.stop_gradient(logits_BGNS).max(-1, keepdims=True))
        kept_BGNS = dropout.at(start)(exp_BGNS, rate).astype(v_BGSK.dtype)
        sum_BGNK = product("BGNS,BGSK->BGNK", kept_BGNS, v_BGSK[:, :, :stop])
        # The softmax's division comes last, where the array is smaller.
        blocks.append((sum_BGNK / exp_BGNS.sum(-1, keepdims=True)).astype(v_BGSK.dtype))
    out_BGTRK = jnp.concatenate(blocks, axis=2).reshape(B, G, T, H // G, K)
    return out_BGTRK.swapaxes(1, 2).reshape(B, T, H, K)
