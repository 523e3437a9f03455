"""The systems that need no training: random, word matching, SW, DSW and DSW++."""

import random
from collections.abc import Sequence

import numpy as np

from dream_jax.data.types import Answer, Question
from dream_jax.lexical import scorer


def to_answers(questions: Sequence[Question], scores: np.ndarray) -> list[Answer]:
    """`scores` is [questions, most options]. Its last digits depend on the rest of the batch."""
    rows = zip(questions, scores.round(9).tolist(), strict=True)
    return [Answer(tuple(row[: len(question.options)])) for question, row in rows]


def rule_answers(system: str, questions: Sequence[Question]) -> list[Answer]:
    found = scorer.match(scorer.views(questions, focused=False).problems)
    scores = {"wm": found.overlap, "sw": found.sw, "dsw": found.sw - found.d}[system]
    return to_answers(questions, np.asarray(scores))


def dswpp_answers(
    questions: Sequence[Question], focused: bool, vectors: scorer.Lookup | None
) -> list[Answer]:
    """With `focused`, each score is the mean over everyone's words and the target speaker's."""
    problems, rows = scorer.views(questions, focused, name_speakers=True)
    found = scorer.match(problems)
    scores = np.asarray(found.sw - found.d)
    if vectors:
        cosines = scorer.cosines(scorer.views(questions, focused, as_said=True).problems, vectors)
        scores = scores[:, : cosines.shape[1]] + cosines
    return to_answers(questions, scores[rows].mean(0))


def random_answers(questions: Sequence[Question], seed: int) -> list[Answer]:
    """An option's score depends on the seed, its question and its text, and not on its place."""
    return [
        Answer(tuple(random.Random(f"{seed} {q} {q.text} {text}").random() for text in q.options))
        for q in questions
    ]
