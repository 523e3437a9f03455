"""The JIT scorer's array operations. Each is linear in the length of the passage.

    B  passages in a batch    L  words in a passage    W  distinct words of a question or option
    C  options                V  words with a vector   E  size of a word vector

Words are positive integers. Passages are padded with 0, and the other lists with -1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Matches(NamedTuple):
    """Each is [B, C]. docs/method.md has the equations."""

    overlap: jax.Array  # Distinct words of the option that occur in the passage.
    sw: jax.Array
    d: jax.Array
    position: jax.Array  # How far through the passage the last word of the option lies.
    window_start: jax.Array  # The words that gave `sw`.
    window_size: jax.Array


@jax.jit
def match(
    passage_BL: jax.Array,
    count_BL: jax.Array,
    question_BW: jax.Array,
    options_BCW: jax.Array,
    stop_words: jax.Array,
) -> Matches:
    """`count_BL` is how often each word occurs. Ids up to `stop_words` are stop words."""
    L = passage_BL.shape[1]
    index_L = jnp.arange(L, dtype=jnp.int32)
    passage_B1L, count_B1L = passage_BL[:, None], count_BL[:, None].astype(float)
    length_B1 = (passage_B1L > 0).sum(-1)
    in_question_B1L = _occurs_in(passage_B1L, question_BW[:, None])
    in_option_BCL = _occurs_in(passage_B1L, options_BCW)

    is_new_BCW = (options_BCW > 0) & ~_occurs_in(options_BCW, question_BW[:, None])
    size_BC = (question_BW > 0).sum(-1, keepdims=True) + is_new_BCW.sum(-1)
    weight_BCL = jnp.where(in_question_B1L | in_option_BCL, jnp.log1p(1 / count_B1L), 0)
    window_BCL = _window_sums(weight_BCL, size_BC)

    is_content_B1L = passage_B1L > stop_words
    asked_B1L = in_question_B1L & is_content_B1L
    offered_BCL = in_option_BCL & ~in_question_B1L & is_content_B1L
    before_B1L = jax.lax.cummax(jnp.where(asked_B1L, index_L, -2 * L), axis=2)
    after_B1L = jax.lax.cummin(jnp.where(asked_B1L, index_L, 3 * L), axis=2, reverse=True)
    nearest_B1L = jnp.minimum(index_L - before_B1L, after_B1L - index_L)
    gap_BC = jnp.where(offered_BCL, nearest_B1L, L).min(-1).astype(float)

    last_BC = jnp.where(in_option_BCL, index_L + 1, 0).max(-1).astype(float)
    return Matches(
        overlap=jnp.where(in_option_BCL, 1 / count_B1L, 0).sum(-1).round(),
        sw=window_BCL.max(-1),
        d=jnp.where(gap_BC < L, (gap_BC + 1) / (length_B1 - 1), 1),
        position=last_BC / jnp.maximum(length_B1, 1),
        window_start=window_BCL.argmax(-1),
        window_size=size_BC,
    )


def _occurs_in(words: jax.Array, among: jax.Array) -> jax.Array:
    """Unrolled over the short list, so that the long axis is the one that is vectorised."""
    if among.shape[-1] > 32:
        return (words[..., None] == among[..., None, :]).any(-1)
    found = words == among[..., :1]
    for n in range(1, among.shape[-1]):
        found |= words == among[..., n : n + 1]
    return found


def _window_sums(values_BCL: jax.Array, size_BC: jax.Array) -> jax.Array:
    """The sum of `size` values from each place on, or of as many as are left."""
    L = values_BCL.shape[-1]
    prefix_BCL = jnp.pad(jnp.cumsum(values_BCL, axis=-1), ((0, 0), (0, 0), (1, 0)))
    stop_BCL = jnp.minimum(jnp.arange(L) + size_BC[..., None], L)
    return jnp.take_along_axis(prefix_BCL, stop_BCL, axis=-1, mode="clip") - prefix_BCL[..., :-1]


@jax.jit
def best_cosine(table_VE: jax.Array, passage_BL: jax.Array, options_BCW: jax.Array) -> jax.Array:
    """cs, [B, C]. Here options keep their repeated words, and row 0 of the table is zero.

    A running sum slides along each passage, so no array has both a word axis and a vector axis.
    """
    size_BC, length_B1 = (options_BCW > 0).sum(-1), (passage_BL > 0).sum(-1, keepdims=True)
    zero_BCE = jnp.zeros((*size_BC.shape, table_VE.shape[1]))

    def add_word(n: jax.Array, total_BCE: jax.Array) -> jax.Array:
        return total_BCE + table_VE[jnp.maximum(options_BCW[:, :, n], 0)]

    option_BCE = jax.lax.fori_loop(0, size_BC.max(), add_word, zero_BCE)
    option_BCE /= jnp.maximum(jnp.linalg.norm(option_BCE, axis=-1, keepdims=True), 1e-12)

    def slide(n: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        window_BCE, best_BC = carry
        leaving_BC = jnp.take_along_axis(passage_BL, jnp.maximum(n - size_BC, 0), axis=1)
        window_BCE += table_VE[passage_BL[:, n]][:, None] - table_VE[leaving_BC * (n >= size_BC)]
        norm_BC = jnp.maximum(jnp.linalg.norm(window_BCE, axis=-1), 1e-12)
        cosine_BC = (window_BCE * option_BCE).sum(-1) / norm_BC
        is_whole_BC = (n >= jnp.minimum(size_BC, length_B1) - 1) & (n < length_B1)
        return window_BCE, jnp.where(is_whole_BC, jnp.maximum(best_BC, cosine_BC), best_BC)

    start = zero_BCE, jnp.full(size_BC.shape, -jnp.inf)
    _, best_BC = jax.lax.fori_loop(0, length_B1.max(), slide, start)
    return jnp.where(length_B1 > 0, best_BC, 0)
