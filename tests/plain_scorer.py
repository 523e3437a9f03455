"""The rule-based equations as plain loops."""

import math
from collections import Counter
from fractions import Fraction

from dream_jax.data.words import STOP_WORDS


def overlap(passage, question, option):
    return len(set(option) & set(passage))


def sw(passage, question, option):
    wanted = set(question) | set(option)
    counts = Counter(passage)
    weights = [math.log(1 + 1 / counts[word]) if word in wanted else 0.0 for word in passage]
    best = 0.0
    for start in range(max(1, len(passage) - len(wanted) + 1)):
        total = 0.0
        for weight in weights[start : start + len(wanted)]:
            total += weight
        best = max(best, total)
    return best


def exact_exp_sw(passage, question, option):
    """exp(sw) as a fraction, so that a tie is a tie."""
    wanted = set(question) | set(option)
    factors = [1 + Fraction(1, passage.count(word)) if word in wanted else 1 for word in passage]
    starts = range(max(1, len(passage) - len(wanted) + 1))
    return max(math.prod(factors[start : start + len(wanted)]) for start in starts)


def d(passage, question, option):
    asked = (set(question) & set(passage)) - STOP_WORDS
    offered = (set(option) & set(passage)) - set(question) - STOP_WORDS
    if not asked or not offered:
        return 1.0
    here = [i for i, word in enumerate(passage) if word in asked]
    there = [j for j, word in enumerate(passage) if word in offered]
    return (min(abs(i - j) for i in here for j in there) + 1) / (len(passage) - 1)


def position(passage, question, option):
    places = [n for n, word in enumerate(passage, start=1) if word in option]
    return places[-1] / len(passage) if places else 0.0
