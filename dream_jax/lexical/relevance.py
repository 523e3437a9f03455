"""How much each turn of a dialogue bears on a question, for choosing what to keep of a long one."""

import itertools
from collections.abc import Sequence

import numpy as np

from dream_jax.data.types import Question
from dream_jax.lexical import scorer
from dream_jax.lexical.stop_words import STOP_WORDS
from dream_jax.lexical.text import words

# A reply seldom repeats the words of what it answers, so a turn lends some to its neighbours.
_NEIGHBOUR_SHARE = 0.5


def turn_relevance(questions: Sequence[Question]) -> list[np.ndarray]:
    """For each question, each turn's sliding-window score, averaged over the options.

    Stop words do not count. Every option counts alike, so the choice gives no answer away.
    """

    def content(text: str) -> list[str]:
        return [word for word in words(text) if word not in STOP_WORDS]

    dialogues = {question.dialogue for question in questions}
    passages = {each: [content(turn.text) for turn in each.turns] for each in dialogues}
    problems = []
    for question in questions:
        asked, options = content(question.text), list(map(content, question.options))
        problems += [scorer.Problem(turn, asked, options) for turn in passages[question.dialogue]]
    sw = iter(np.asarray(scorer.match(problems).sw))

    relevance = []
    for question in questions:
        rows = itertools.islice(sw, len(question.dialogue.turns))
        own = np.pad([row[: len(question.options)].mean() for row in rows], 1)
        relevance.append((own[1:-1] + _NEIGHBOUR_SHARE * (own[:-2] + own[2:])).round(9))
    return relevance
