"""Keeps the order of a question's options from mattering: shuffles to train, rotations to score."""

import dataclasses
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dream_jax.data.types import Answer, Question

_TIE_BREAK = 1e-9


@dataclass(frozen=True, slots=True)
class RotatedAnswer(Answer):
    order_dependent: bool = False  # The rotations, each alone, did not all choose one option.


def shuffled(questions: Sequence[Question], rng: np.random.Generator) -> list[Question]:
    return [_reordered(each, rng.permutation(len(each.options)).tolist()) for each in questions]


def rotations(questions: Sequence[Question]) -> list[Question]:
    """A copy of each question for each option that can come first. They share their dialogue.

    They start from the sorted options, so that a system sees nothing of the order in the file.
    """
    copies = []
    for question in questions:
        order = sorted(range(len(question.options)), key=question.options.__getitem__)
        copies += [_reordered(question, order[n:] + order[:n]) for n in range(len(order))]
    return copies


def averaged(questions: Sequence[Question], answers: Sequence[Answer]) -> list[Answer]:
    """One answer for each question, from the answers to its `rotations`."""
    pairs = zip(rotations(questions), answers, strict=True)
    return [_mean(each, list(itertools.islice(pairs, len(each.options)))) for each in questions]


def answer_rotated(
    score: Callable[[Sequence[Question]], list[Answer]], questions: Sequence[Question]
) -> list[Answer]:
    return averaged(questions, score(rotations(questions)))


def order_metrics(answers: Sequence[Answer]) -> dict[str, int]:
    """Nothing, unless the answers were averaged over rotations."""
    flags = [each.order_dependent for each in answers if isinstance(each, RotatedAnswer)]
    return {"order_dependent": sum(flags)} if flags else {}


def _reordered(question: Question, order: list[int]) -> Question:
    options = tuple(question.options[n] for n in order)
    label = None if question.label is None else order.index(question.label)
    return dataclasses.replace(question, options=options, label=label)


def _mean(question: Question, copies: Sequence[tuple[Question, Answer]]) -> RotatedAnswer:
    by_text = defaultdict(list)  # So options with one text get one score.
    for copy, answer in copies:
        for option, score in zip(copy.options, answer.scores, strict=True):
            by_text[option].append(score)
    means = {option: statistics.fmean(by_text[option]) for option in sorted(by_text)}
    # Left alone, a tie would go to whichever option the file lists first.
    winner, *tied = (option for option, mean in means.items() if mean == max(means.values()))
    if tied:
        means[winner] += _TIE_BREAK * max(1, abs(means[winner]))
    return RotatedAnswer(
        tuple(means[option] for option in question.options),
        truncated=any(answer.truncated for _, answer in copies),
        order_dependent=len({copy.options[answer.prediction] for copy, answer in copies}) > 1,
    )
