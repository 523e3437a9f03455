import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dream_jax
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.option_order import averaged, rotations, shuffled
from dream_jax.data.types import Answer, Question
from dream_jax.evaluation.comparison import summary
from dream_jax.systems import new_learner
from tests import helpers


def answer_rotated(score, asked):
    return averaged(asked, score(rotations(asked)))


def every_order(question):
    return [
        dataclasses.replace(question, options=options, label=None)
        for options in itertools.permutations(question.options)
    ]


def by_text(question, answer):
    scores = sorted(zip(question.options, answer.scores, strict=True))
    return question.options[answer.prediction], *scores, answer.truncated


def test_shuffling_is_seeded_fair_and_keeps_the_answer(sample):
    data = TrainingData(sample, [], shuffle_options=True)
    epochs = [data.epoch(n) for n in range(30)]
    assert epochs[4] == data.epoch(4) != epochs[5]
    assert epochs[4] != dataclasses.replace(data, seed=1).epoch(4)
    for before, after in zip(sample, epochs[0], strict=True):
        assert sorted(before.options) == sorted(after.options)
        assert before.options[before.label] == after.options[after.label]
    places = Counter(question.label for epoch in epochs for question in epoch)
    assert [places[n] for n in range(3)] == pytest.approx([600] * 3, abs=60)


def test_rotations_cancel_a_taste_for_the_first_place():
    def score(questions):
        return [
            Answer(tuple(len(o) + 3 * (n == 0) for n, o in enumerate(q.options))) for q in questions
        ]

    asked = helpers.questions(["M: Hi."], ["Close?", "bb", "ccc", "x"], ["Clear?", "x", "b" * 9])
    answers = answer_rotated(score, asked)
    assert [answer.scores for answer in answers] == [(3, 4, 2), (2.5, 10.5)]
    assert [answer.order_dependent for answer in answers] == [True, False]


@settings(max_examples=40)
@given(st.lists(st.sampled_from("wxyz"), min_size=2, max_size=4), st.sampled_from([0, 1, -1e12]))
def test_no_order_changes_the_answer_even_with_ties_and_twins(options, scale):
    def fickle(question):
        rng = np.random.default_rng(list(map(ord, question.options)))
        return Answer(tuple(scale * rng.integers(2, size=len(options))), rng.random() < 0.3)

    asked = every_order(helpers.questions(["M: Hi."], ["Who?", *options])[0])
    answers = answer_rotated(lambda some: list(map(fickle, some)), asked)
    assert len(set(map(by_text, asked, answers))) == 1


def test_a_decoder_that_reads_the_list_of_options_does_not_mind_their_order(sample):
    keys = {"model.list_options": True, "model.max_tokens": 100, "model.truncation": "relevant"}
    plain, rotating = (dream_jax.load(helpers.tiny(keys), {"rotate_options": x}) for x in (0, 1))
    files = list(zip(*map(every_order, sample[:4]), strict=True))

    def distinct(answer):
        return {tuple(map(by_text, each, answer(each))) for each in files}

    assert len(distinct(plain.answer)) == 6
    (rotated,) = distinct(rotating.answer)
    assert any(truncated for *_, truncated in rotated)


def test_evaluation_counts_the_answers_that_depend_on_the_order():
    def score(asked):  # The longest option, but the first place is worth 4.5 letters.
        return [
            Answer(tuple(len(o) + 4.5 * (n == 0) for n, o in enumerate(q.options))) for q in asked
        ]

    lengths = (sorted(map(len, q.options)) for q in dream_jax.load_questions("sample", "dev"))
    expected = sum(each[-1] - each[-2] < 4.5 for each in lengths)
    system = dataclasses.replace(dream_jax.load("wm", {"rotate_options": True}), _score=score)
    result = dream_jax.evaluate(system, "sample")
    assert 0 < expected == result.metrics["order_dependent"] < 20
    assert f"{expected} of 20 answers" in summary([result])


def test_rotations_share_the_dialogue(sample):
    learner = new_learner(helpers.tiny({"model.list_options": True, "train.row_length": 8192}))
    assert len(learner.encode(rotations(sample)).trees) == len(learner.encode(sample).trees)


def orders(*options):
    """Every order in which shuffling or rotating shows these options."""
    asked = [Question.from_text("M: Hi.", "Which?", options, len(options) - 1)]
    copies = [*shuffled(asked * 200, np.random.default_rng(0)), *rotations(asked)]
    assert {each.options[each.label] for each in copies} == {options[-1]}
    return {each.options for each in copies}


@pytest.mark.parametrize(
    "pointer",
    [
        "Both A and B.",
        "A & B",
        "both (a) and (b)",
        "Neither A nor B",
        "A and B are correct",
        "Option 1 only",
        "Both 1 and 2",
        "The first two",
        "A和B",
    ],
)
def test_an_option_that_names_others_holds_all_in_place(pointer):
    options = ("Tea.", "Milk.", pointer, "None of the above.")
    assert orders(*options) == {options}


@pytest.mark.parametrize(
    "pointer",
    [
        "None of the above.",
        "All the above",
        "all of the answers above are correct",
        "None of the above-mentioned drinks.",
        "None of these",
        "None of the other options",
        "以上都不对",
    ],
)
def test_an_option_about_those_above_keeps_them_above(pointer):
    assert orders("Tea.", "Milk.", pointer, "Gin.") == {
        ("Tea.", "Milk.", pointer, "Gin."),
        ("Milk.", "Tea.", pointer, "Gin."),
    }


@pytest.mark.parametrize(
    "option",
    [
        "A",
        "6A.",
        "-5°C.",
        "Answer a call.",
        "A cat and a dog.",
        "1 or 2",
        "Above the shop.",
        "Both parents.",
        "Vitamin C.",
    ],
)
def test_other_options_move(option):
    assert len(orders("Tea.", "Milk.", option)) == 6


def test_rotations_of_held_options_are_averaged_with_the_right_questions():
    asked = [
        Question.from_text("M: Hi.", "Which?", options)
        for options in (["xx", "y", "A or B"], ["xx", "y", "All the above"], ["zzz", "y", "xx"])
    ]
    answers = answer_rotated(lambda qs: [Answer(tuple(map(len, q.options))) for q in qs], asked)
    assert [answer.scores for answer in answers] == [(2, 1, 6), (2, 1, 13), (3, 1, 2)]
