import itertools

import numpy as np
import pytest
from scipy.stats import binomtest

from dream_jax.evaluation.statistics import compare, holm


def test_holm_gives_the_worked_values_in_the_order_given():
    assert holm([0.04, 0.005, 0.6, 0.03, 0.01]) == pytest.approx([0.09, 0.025, 0.6, 0.09, 0.04])
    assert holm([0.7, 0.6]) == [1, 1] and holm([]) == []


def test_a_plain_lead_survives_a_correction_for_thousands_of_pairs():
    first = np.arange(400) < 270
    found = compare(first, ~first, np.arange(400)).p_value
    assert found == pytest.approx(binomtest(270, 400).pvalue, rel=1e-9, abs=0)
    assert compare(first, first, np.arange(400)).p_value == 1


@pytest.mark.parametrize("seeds", [(1, 1), (3, 3), (3, 1), (5, 7)])
def test_the_p_value_is_that_of_every_swap_counted_in_whole_numbers(seeds):
    rng = np.random.default_rng(0)
    signs = np.array(list(itertools.product((-1, 1), repeat=10)))
    for _ in range(25):
        dialogues = np.arange(10).repeat(rng.integers(1, 5, 10))
        first, second = (rng.random((n, len(dialogues))) < rng.random() for n in seeds)
        gains = np.bincount(dialogues, seeds[1] * first.sum(0) - seeds[0] * second.sum(0))
        found = compare(first.mean(0), second.mean(0), dialogues, resamples=10)
        assert found.p_value == pytest.approx(np.mean(np.abs(signs @ gains) >= abs(gains.sum())))
        assert found.difference == pytest.approx(first.mean() - second.mean())
