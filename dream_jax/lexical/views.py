"""A question's two views of its dialogue: everyone's words, and its target speaker's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.lexical.scorer import Problem
from dream_jax.lexical.text import turn_words, words


class Views(NamedTuple):
    problems: list[Problem]
    rows: np.ndarray  # [2, questions]: the problem for everyone, and that for the target.


def views(
    questions: Sequence[Question],
    focused: bool,
    of_turns: Callable[[Sequence[Turn]], list[list[str]]] = turn_words,
) -> Views:
    """With no target, or without `focused`, the second view is the first and costs nothing."""
    spoken = functools.cache(lambda dialogue: of_turns(dialogue.turns))

    @functools.cache
    def passage(dialogue: Dialogue, speaker: str | None) -> list[str]:
        pairs = zip(dialogue.turns, spoken(dialogue), strict=True)
        return list(itertools.chain(*(said for t, said in pairs if speaker in (None, t.speaker))))

    problems = [
        Problem(passage(each.dialogue, None), words(each.text), list(map(words, each.options)))
        for each in questions
    ]
    rows = np.tile(np.arange(len(questions)), (2, 1))
    for n, question in enumerate(questions):
        if focused and question.target is not None:
            rows[1, n] = len(problems)
            problems.append(
                problems[n]._replace(passage=passage(question.dialogue, question.target))
            )
    return Views(problems, rows)


def cosine_views(questions: Sequence[Question], focused: bool) -> Views:
    """As in the authors' code, cs reads the turns' text alone: no labels and no negation rule."""
    return views(questions, focused, lambda turns: [words(turn.text) for turn in turns])
