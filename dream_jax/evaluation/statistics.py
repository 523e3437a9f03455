"""Intervals and significance. Questions on one dialogue are not independent, so the dialogue is
the unit throughout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959964  # Leaves 2.5% of a normal distribution on each side.
_RESAMPLES = 10_000
_ROUNDING = 1e-9  # Means over seeds are fractions, and equal sums of them must count as equal.


class Comparison(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float


def _by_dialogue(values: np.ndarray, dialogues: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The sum of `values`, and the count of questions, in each dialogue."""
    _, group = np.unique(dialogues, return_inverse=True)
    return np.bincount(group, values), np.bincount(group)


def accuracy_interval(correct: ArrayLike, dialogues: ArrayLike) -> tuple[float, float]:
    """Wilson's 95% interval, with the count reduced as far as dialogues inflate the variance."""
    hits, sizes = _by_dialogue(np.asarray(correct, float), dialogues)
    n, p = float(sizes.sum()), float(hits.sum() / sizes.sum())
    if 0 < p < 1:
        n /= max(1, np.square(hits - p * sizes).sum() / (n * p * (1 - p)))
    centre, half = p + _Z**2 / (2 * n), _Z * np.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + _Z**2 / n), 0, 1)
    return min(p, float(low)), max(p, float(high))


def compare(
    first: ArrayLike,
    second: ArrayLike,
    dialogues: ArrayLike,
    resamples: int = _RESAMPLES,
) -> Comparison:
    """The first system's accuracy less the second's, on the same questions.

    Each holds, for every question, whether it was right, or the share of its seeds that were.
    The 95% interval is a bootstrap over dialogues. The two-sided p-value comes from swapping the
    systems within dialogues at random, which is exact if they are interchangeable.
    """
    gains, sizes = _by_dialogue(np.asarray(first, float) - np.asarray(second, float), dialogues)
    # Dialogues with the same gain and size are alike, so it is enough to draw how many of each.
    (gain, size), count = np.unique(np.stack([gains, sizes]), axis=1, return_counts=True)
    rng = np.random.default_rng(0)
    drawn = rng.multinomial(len(gains), count / count.sum(), resamples)
    low, high = np.quantile(drawn @ gain / (drawn @ size), [0.025, 0.975])
    swapped = (2 * rng.binomial(count, 0.5, (resamples, len(count))) - count) @ gain
    p_value = (1 + np.sum(np.abs(swapped) >= abs(gains.sum()) - _ROUNDING)) / (1 + resamples)
    # Sampling cannot go below 1 / resamples, and a correction for many pairs needs to. Hoeffding's
    # bound is never below the true value, so it takes over there.
    if gains.any():
        p_value = min(p_value, 2 * np.exp(-(gains.sum() ** 2) / (2 * gains @ gains)))
    return Comparison(float(gains.sum() / sizes.sum()), (float(low), float(high)), float(p_value))


def holm(p_values: ArrayLike) -> list[float]:
    """Corrects for the number of tests, by Holm's method.

    The chance that any true tie gets a corrected value under 0.05 is then at most 5%.
    """
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)].tolist()
