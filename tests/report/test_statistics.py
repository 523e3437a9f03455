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
    assert binomtest(270, 400).pvalue <= found < 1e-9
    assert compare(first, first, np.arange(400)).p_value == 1


def test_means_over_seeds_match_every_swap_counted_in_whole_numbers():
    rng = np.random.default_rng(0)
    signs = np.array(list(itertools.product((-1, 1), repeat=10)))
    for _ in range(10):
        first, second = rng.integers(0, 4, (2, 20))
        gains = (first - second).reshape(10, 2).sum(1)
        exact = np.mean(np.abs(signs @ gains) >= abs(gains.sum()))
        found = compare(first / 3, second / 3, np.arange(20) // 2).p_value
        assert found == pytest.approx(exact, abs=0.02)
