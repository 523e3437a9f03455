import math
import random

import numpy as np
import pytest

import dream_jax
from dream_jax.data.types import accuracy, leaders
from dream_jax.data.words import STOP_WORDS
from dream_jax.lexical import scorer
from dream_jax.lexical.rules import dswpp_answers
from tests import helpers, plain_scorer

VOCABULARY = ["the", "a", "is", *(f"w{n}" for n in range(14))]


def random_problems(count, longest):
    rng = random.Random(0)

    def words(most):
        return rng.choices(VOCABULARY, k=rng.randint(0, most))

    return [
        scorer.Problem(words(longest), words(6), [words(4) for _ in range(rng.randint(2, 4))])
        for _ in range(count)
    ]


def test_kernel_equals_the_plain_loops():
    wide = scorer.Problem(VOCABULARY * 3, [f"w{n}" for n in range(5, 45)], [["w1"], ["w2"], []])
    problems = [*random_problems(300, 120), *random_problems(60, 3), wide]
    found = scorer.match(problems)
    for name in ("overlap", "sw", "d", "position"):
        for (passage, question, options), row in zip(problems, getattr(found, name), strict=True):
            expected = [getattr(plain_scorer, name)(passage, question, each) for each in options]
            np.testing.assert_allclose(row[: len(options)], expected, atol=1e-10, err_msg=name)


def test_the_ties_are_those_of_exact_arithmetic():
    problems = random_problems(600, 40)
    scores = scorer.match(problems).sw
    ties = 0
    for (passage, question, options), row in zip(problems, scores, strict=True):
        exact = [plain_scorer.exact_exp_sw(passage, question, option) for option in options]
        assert leaders(row[: len(options)]) == [n for n, x in enumerate(exact) if x == max(exact)]
        ties += exact.count(max(exact)) > 1
    assert ties > 50


def test_focusing_on_the_target_speaker_breaks_a_tie():
    asked = helpers.questions(["W: Tea.", "M: Coffee."], ("What does he order?", "Coffee", "Tea"))
    (plain,), (focused,) = (dswpp_answers(asked, each, None) for each in (False, True))
    # No word of the question occurs, so each distance is 1.
    assert plain.scores == pytest.approx([math.log(2) - 1] * 2)
    assert focused.scores == pytest.approx([math.log(2) - 1, math.log(2) / 2 - 1])


def test_a_random_guess_depends_on_the_seed_and_not_on_the_neighbours(sample):
    answers = dream_jax.load("random").answer(sample)
    assert answers[5:7] == dream_jax.load("random").answer(sample[5:7])
    assert answers != dream_jax.load("random", {"train.seed": 1}).answer(sample)
    assert {answer.prediction for answer in answers} == {0, 1, 2}


@pytest.mark.parametrize(("system", "published"), [("wm", 41.7), ("sw", 42.6), ("dsw", 44.4)])
def test_dev_accuracy_is_near_the_papers(real_data, system, published):
    dev = dream_jax.load_questions(real_data / "dream", "dev")
    assert 100 * accuracy(dev, dream_jax.load(system).answer(dev)) == pytest.approx(
        published, abs=1.5
    )


def test_stop_words_cover_what_nltks_list_matches(real_data):
    theirs = (real_data / "knowledge/nltk-stopwords-english.txt").read_text().split()
    assert {word for word in theirs if "'" not in word} == STOP_WORDS
