"""Intervals and significance. Questions on one dialogue are not independent, so the dialogue is
the unit throughout."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959964  # Leaves 2.5% of a normal distribution on each side.
LEVEL = 0.05  # A p-value under this is called significant.


class Gap(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float
    uncorrected: float  # The same, until `p_value` is corrected for other tests.

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL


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
    first: ArrayLike, second: ArrayLike, dialogues: ArrayLike, resamples: int = 10_000
) -> Gap:
    """The first system's accuracy less the second's, on the same questions.

    Each holds, for every question, whether it was right, or the share of its seeds that were.
    The 95% interval is a bootstrap over dialogues. The two-sided p-value is exact: the share of
    all ways to swap the systems within dialogues that leave a gap at least as wide.
    """
    shares = np.asarray([first, second], float)
    # In parts of a question that make every share whole, equal sums are exactly equal.
    parts = math.lcm(*(Fraction(x).limit_denominator().denominator for x in np.unique(shares)))
    gains, sizes = _by_dialogue(np.rint(parts * (shares[0] - shares[1])), dialogues)
    # Dialogues with the same gain and size are alike, so it is enough to draw how many of each.
    (gain, size), count = np.unique([gains / parts, sizes], axis=1, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(gains), count / count.sum(), resamples)
    low, high = np.quantile(drawn @ gain / (drawn @ size), [0.025, 0.975])
    difference, p_value = float(gains.sum() / parts / sizes.sum()), _swap_test(gains.astype(int))
    return Gap(difference, (float(low), float(high)), p_value, p_value)


def _swap_test(gains: np.ndarray) -> float:
    """A gap is at least as wide exactly when one side wins no more than the loser did."""
    loser = min(gains[gains > 0].sum(), -gains[gains < 0].sum())
    chance = np.zeros(loser + 1)  # That one side has won each amount so far.
    chance[0] = 1
    for stake in np.abs(gains[gains != 0]).tolist():  # Convolves with a fair coin for each.
        chance[stake:] += chance[:-stake]
        chance /= 2
    return min(1.0, 2 * float(chance.sum()))


def holm(p_values: ArrayLike) -> list[float]:
    """Corrects for the number of tests, by Holm's method.

    The chance that any true tie gets a corrected value under 0.05 is then at most 5%.
    """
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)].tolist()
