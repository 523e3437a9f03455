"""Chooses what survives of a dialogue that passes the context or the user's budget."""

from collections.abc import Iterable, Sequence

import numpy as np

from dream_jax.data.types import Question
from dream_jax.lexical.relevance import turn_relevance

Turns = Sequence[list[int]]  # The tokens of each turn.


def shorten(
    questions: Sequence[Question], turns: Sequence[Turns], rooms: Sequence[int], how: str
) -> dict[int, Turns]:
    """What is kept of each turn, for just those questions whose dialogue does not fit its room."""
    overlong = [n for n, own in enumerate(turns) if sum(map(len, own)) > rooms[n]]
    if how == "relevant" and overlong:
        relevance = turn_relevance([questions[n] for n in overlong])
        orders = [np.argsort(-each, kind="stable").tolist() for each in relevance]
    else:
        step = 1 if how == "start" else -1
        orders = [list(range(len(questions[n].dialogue.turns)))[::step] for n in overlong]
    return {
        n: _fill(turns[n], order, rooms[n], keep_end=how == "end")
        for n, order in zip(overlong, orders, strict=True)
    }


def _fill(turns: Turns, order: Iterable[int], room: int, keep_end: bool) -> Turns:
    """Takes turns in the given order until the room is full. Only the last one taken is cut."""
    kept: list[list[int]] = [[] for _ in turns]
    for n in order:
        size = min(room, len(turns[n]))
        kept[n] = turns[n][len(turns[n]) - size :] if keep_end else turns[n][:size]
        room -= size
    return kept
