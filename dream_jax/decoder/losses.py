"""Option scores and the joint loss, on packed rows."""

import jax
import jax.numpy as jnp

from dream_jax.decoder.model import Batch, Constrain, Decoder
from dream_jax.decoder.products import product
from dream_jax.nn.dropout import Dropout

# The most logits that a device holds at once: 1 GiB in float32.
MAX_LOGITS = 2**28
_SPARSE_CHUNKS = 8


def _log_probs(hidden_BTD: jax.Array, token_BT: jax.Array, table_VD: jax.Array) -> jax.Array:
    hidden_ND = hidden_BTD.reshape(-1, hidden_BTD.shape[-1])
    logits_NV = product("ND,VD->NV", hidden_ND, table_VD, jnp.float32)
    is_token_NV = token_BT.reshape(-1, 1) == jnp.arange(len(table_VD))
    chosen_N = jnp.where(is_token_NV, logits_NV, 0).sum(-1)
    return (chosen_N - jax.nn.logsumexp(logits_NV, axis=-1)).reshape(token_BT.shape)


def token_log_probs(
    model: Decoder, hidden_BTD: jax.Array, batch: Batch, options_only: bool, devices: int
) -> jax.Array:
    """Each token's log-probability given its parent: [B, T]. `devices` share the rows.

    A large batch goes through in chunks, whose logits the backward pass computes again. With
    `options_only`, the options' tokens go first and chunks that hold none are skipped.
    """
    B, T = batch["token"].shape
    table_VD = model.output_table.astype(hidden_BTD.dtype)
    rows_B1 = jnp.arange(B)[:, None]
    chunks = -(-(B // devices * T * len(table_VD)) // MAX_LOGITS)
    if chunks == 1 and not options_only:
        return _log_probs(hidden_BTD[rows_B1, batch["parent"]], batch["token"], table_VD)

    chunks = min(T, max(chunks, _SPARSE_CHUNKS if options_only else 1))
    while T % chunks:
        chunks += 1
    needed_BT = batch["option_weight"] > 0 if options_only else batch["weight"] > 0
    order_BT = jnp.argsort(~needed_BT, axis=1)

    def chunked(x: jax.Array) -> jax.Array:
        return x.reshape(B, chunks, T // chunks, *x.shape[2:]).swapaxes(0, 1)

    @jax.checkpoint
    def one_chunk(inputs: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        hidden, token, needed = inputs
        return jax.lax.cond(
            needed.any(),
            lambda: _log_probs(hidden, token, table_VD),
            lambda: jnp.zeros(token.shape),
        )

    parent_BT, token_BT, needed_BT = (
        x[rows_B1, order_BT] for x in (batch["parent"], batch["token"], needed_BT)
    )
    inputs = chunked(hidden_BTD[rows_B1, parent_BT]), chunked(token_BT), chunked(needed_BT)
    ordered_BT = jax.lax.map(one_chunk, inputs).swapaxes(0, 1).reshape(B, T)
    return ordered_BT[rows_B1, jnp.argsort(order_BT, axis=1)]


def _row_sums(values_BT: jax.Array, segment_BT: jax.Array) -> jax.Array:
    return jax.vmap(lambda v, s: jax.ops.segment_sum(v, s, len(v)))(values_BT, segment_BT)


def forward(
    model: Decoder,
    batch: Batch,
    dropout: Dropout,
    constrain: Constrain,
    devices: int,
    with_lm_loss: bool,
) -> tuple[jax.Array, jax.Array]:
    """Option scores [B, T], valid at each option's last token, and the summed LM loss."""
    hidden_BTD, features_BTD = model(batch, dropout.at(0), constrain)
    D = hidden_BTD.shape[-1]
    # A question's options share one mask, so that dropout favours none of them.
    index_BTD = batch["question"][:, :, None] * D + jnp.arange(D)
    features_BTD = dropout.at(1)(features_BTD, model.rate, index_BTD)
    score_BT = (features_BTD * model.head[...]).sum(-1)
    if model.likelihood is None and not with_lm_loss:
        return score_BT, jnp.zeros(())

    log_prob_BT = token_log_probs(model, hidden_BTD, batch, not with_lm_loss, devices)
    if model.likelihood is not None:
        scale, per_token = model.likelihood[...]
        term_BT = scale * batch["option_weight"] * log_prob_BT + per_token
        # An option is a leaf, so the subtree of each of its tokens ends where it does.
        score_BT += _row_sums(jnp.where(batch["option_weight"] > 0, term_BT, 0), batch["end"] - 1)
    return score_BT, -(log_prob_BT * batch["weight"]).sum() if with_lm_loss else jnp.zeros(())


def option_loss(score_BT: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The cross-entropy over options and the count of right answers, summed over questions."""
    question_BT = batch["question"]
    is_rival_BTS = question_BT[:, :, None] == question_BT[:, None, :]
    rivals_BTS = jnp.where(is_rival_BTS, score_BT[:, None, :], -jnp.inf)
    loss_BT = jax.nn.logsumexp(rivals_BTS, axis=-1) - score_BT
    wins_BT = rivals_BTS.argmax(-1) == jnp.arange(score_BT.shape[1])
    return jnp.where(batch["is_answer"], loss_BT, 0).sum(), (wins_BT & batch["is_answer"]).sum()
