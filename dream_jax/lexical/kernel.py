"""The JIT scorer's array operations. Each is linear in the length of the passages.

B  problems in a batch    C  options    N  words of all a batch's passages, end to end
V  distinct words
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.ops import segment_max, segment_min, segment_sum


class Texts(NamedTuple):
    """Texts laid end to end, so that no work goes to padding but at the very end.

    Each problem has word ids of its own, so a table indexed by id holds per-problem facts.
    Id 0 pads, and its owner is out of range.
    """

    word: jax.Array
    owner: jax.Array  # The problem's number or, for options, that times C plus the option's.


class Matches(NamedTuple):
    """Each is [B, C]. docs/method.md has the equations."""

    overlap: jax.Array  # Distinct words of the option that occur in the passage.
    sw: jax.Array
    d: jax.Array
    position: jax.Array  # How far through the passage the last word of the option lies.


@functools.partial(jax.jit, static_argnames=("B", "C"))
def match(
    passages: Texts, questions: Texts, options: Texts, is_content_V: jax.Array, B: int, C: int
) -> Matches:
    """A question or an option lists each of its words once."""
    (N,), (V,) = passages.word.shape, is_content_V.shape
    word_N, problem_N, index_N = passages.word, passages.owner, jnp.arange(N, dtype=jnp.int32)
    count_V = segment_sum(jnp.ones_like(word_N), word_N, V).at[0].set(0)
    bounds = jnp.searchsorted(problem_N, jnp.arange(B + 1))
    start_B1, length_B1 = bounds[:-1, None], jnp.diff(bounds)[:, None]
    in_question_V = jnp.zeros(V, bool).at[questions.word].set(questions.word > 0)
    option_bits_V = segment_sum(1 << options.owner % C, options.word, V)

    def per_option(reduce: Callable[..., jax.Array], values_V: jax.Array) -> jax.Array:
        return reduce(values_V[options.word], options.owner, B * C).reshape(B, C)

    asked_B = segment_sum(jnp.ones_like(questions.word), questions.owner, B)
    size_BC = asked_B[:, None] + per_option(segment_sum, 1 - in_question_V.astype(jnp.int32))

    # A window's sum is the difference of two prefix sums.
    bits_N = jnp.where(in_question_V, -1, option_bits_V)[word_N]
    weight_N = jnp.where(count_V > 0, jnp.log1p(1 / count_V.astype(float)), 0)[word_N]
    weight_NC = jnp.where(
        bits_N[:, None] >> jnp.arange(C, dtype=jnp.int32) & 1, weight_N[:, None], 0
    )
    prefix_NC = jnp.pad(_running(jnp.add, weight_NC), ((1, 0), (0, 0)))
    stop_NC = jnp.minimum(index_N[:, None] + size_BC[problem_N], bounds[problem_N + 1, None])
    window_NC = jnp.take_along_axis(prefix_NC, stop_NC, axis=0, mode="clip") - prefix_NC[:-1]

    # Spacing the passages N apart puts another problem's words out of reach.
    place_N = index_N + problem_N.astype(jnp.int64) * N
    is_asked_N = (in_question_V & is_content_V)[word_N]
    before_N = _running(jnp.maximum, jnp.where(is_asked_N, place_N, -N))
    after_N = _running(jnp.minimum, jnp.where(is_asked_N, place_N, 2 * N * (B + 1))[::-1])[::-1]
    nearest_V = segment_min(jnp.minimum(place_N - before_N, after_N - place_N), word_N, V)
    gap_BC = per_option(segment_min, jnp.where(is_content_V & ~in_question_V, nearest_V, N))

    last_BC = per_option(segment_max, segment_max(index_N + 1, word_N, V)).astype(float)
    return Matches(
        overlap=per_option(segment_sum, (count_V > 0).astype(float)),
        sw=jnp.maximum(segment_max(window_NC, problem_N, B), 0),
        d=jnp.where(gap_BC < N, (gap_BC + 1) / (length_B1 - 1), 1),
        position=jnp.maximum(last_BC - start_B1, 0) / jnp.maximum(length_B1, 1),
    )


def _running(combine: Callable[..., jax.Array], values: jax.Array) -> jax.Array:
    """A cumulative sum, maximum or minimum. XLA makes a loop this small into one tight kernel."""
    _, rest = jax.lax.scan(lambda total, x: (combine(total, x),) * 2, values[0], values[1:])
    return jnp.concatenate([values[:1], rest])
