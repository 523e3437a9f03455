"""The delta rule by blocks of a row, in time and memory that grow no faster than the row.

C and S count a block's tokens, N the blocks, and L the levels. What a token sees before its own
block is one path, which ends at the latest token of some level. So a state for each level is all
that has to pass from block to block.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dream_jax.transformer.ops.plain import decays, with_gradient
from dream_jax.transformer.spans import LEVELS, Spans

_BLOCK = 64


def _ways_in_and_out(spans: Spans) -> tuple[Array, Array, Array]:
    """Each block's mask, the level that each token goes on from, and each level's last token."""
    level_BT = spans.levels()
    above_BT = jnp.take_along_axis(level_BT, spans.parent_BT, axis=1)
    index_NC = jnp.arange(level_BT.shape[1]).reshape(-1, _BLOCK)
    level, above, parent, end = (
        x.reshape(-1, *index_NC.shape) for x in (level_BT, above_BT, spans.parent_BT, spans.end_BT)
    )
    mask_BNCS = jnp.tril(index_NC[:, :, None] < end[:, :, None])
    enters_BNSL = jax.nn.one_hot(jnp.where(parent < index_NC[:, :1], above, -1), LEVELS)
    is_level_BNLC = level[:, :, None] == jnp.arange(LEVELS)[:, None]
    last_BNL = jnp.where(is_level_BNLC, jnp.arange(_BLOCK), -1).max(-1)
    return mask_BNCS, mask_BNCS @ enters_BNSL, jax.nn.one_hot(last_BNL, _BLOCK)


def _inverse_forward(matrix_CS: Array) -> tuple[Array, Array]:
    """Of I plus what lies below the diagonal, from those of ever larger diagonal blocks.

    Two of JAX's triangular solves at once can wait for each other's threads for ever on a CPU.
    """
    row, column = np.indices((_BLOCK, _BLOCK))
    inverse_CS = jnp.eye(_BLOCK) - jnp.where((row > column) & (row ^ column == 1), matrix_CS, 0)
    for size in 2 ** np.arange(1, _BLOCK.bit_length() - 1):
        joins = (row > column) & ((row ^ column) // size == 1)
        inverse_CS -= inverse_CS @ jnp.where(joins, matrix_CS, 0) @ inverse_CS
    return inverse_CS, inverse_CS


_inverse = with_gradient(_inverse_forward, lambda x, d: (-jnp.tril(x.mT @ d @ x.mT, -1),), static=0)


def _through_a_block(states_BHLKV: Array, block: tuple) -> tuple[Array, Array]:
    q, k, v, solved, reading, reads_BHCL, writes_BHLC, carries_BHLL = block
    known_BHCLV = jnp.einsum("BHCK,BHLKV->BHCLV", jnp.concatenate([q, k], axis=2), states_BHLKV)
    of_q, of_k = ((x * reads_BHCL[..., None]).sum(3) for x in jnp.split(known_BHCLV, 2, axis=2))
    written_BHCV = solved @ (v - of_k)
    added_BHLKV = jnp.einsum(
        "BHLCK,BHCV->BHLKV", writes_BHLC[..., None] * k[:, :, None], written_BHCV
    )
    carried_BHLKV = jnp.einsum("BHLM,BHMKV->BHLKV", carries_BHLL, states_BHLKV)
    return carried_BHLKV + added_BHLKV, of_q + reading @ written_BHCV


def in_blocks(q: Array, k: Array, v: Array, log_kept: Array, rate: Array, spans: Spans) -> Array:
    (B, T, H, K), V = q.shape, v.shape[3]
    extra = -T % _BLOCK

    def blocked(x_BTH: Array) -> Array:
        x_BTH = jnp.pad(x_BTH, [(0, 0), (0, extra)] + [(0, 0)] * (x_BTH.ndim - 2))
        return jnp.moveaxis(x_BTH.reshape(B, -1, _BLOCK, *x_BTH.shape[2:]), (1, 3), (0, 2))

    # From here on, each array's axes begin with N, B and H.
    q, k, v, log_kept, rate = map(blocked, (q, k, v, log_kept, rate))
    ways = _ways_in_and_out(spans.padded(extra))
    mask_CS, reads_CL, last_LC = (x.swapaxes(0, 1)[:, :, None] for x in ways)
    total_C, decay_CS = decays(log_kept, mask_CS)
    solved_CS = _inverse(rate[..., None] * decay_CS * (k @ k.mT)) * rate[..., None, :]
    reads_CL = reads_CL * jnp.exp(total_C)[..., None]
    stays_LL = jnp.eye(LEVELS) * (1 - last_LC.sum(-1, keepdims=True))  # If it has no token here.
    writes_LC, carries_LL = last_LC @ decay_CS, last_LC @ reads_CL + stays_LL
    blocks = q, k, v, solved_CS, decay_CS * (q @ k.mT), reads_CL, writes_LC, carries_LL
    _, out_NBHCV = jax.lax.scan(_through_a_block, jnp.zeros((B, H, LEVELS, K, V)), blocks)
    return jnp.moveaxis(out_NBHCV, (0, 2), (1, 3)).reshape(B, -1, H, V)[:, :T]
