"""Chooses what survives of a dialogue that passes the context or the user's budget."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dream_jax.data.types import Dialogue, Question
from dream_jax.prompting.relevance import TurnIndex
from dream_jax.prompting.tokens import Ids


def shortened(
    question: Question,
    turns: Sequence[Ids],
    room: int,
    how: str,
    index_of: Callable[[Dialogue], TurnIndex],
) -> dict[int, Ids]:
    """The turns that fill the room, by their numbers. Only the last one to be taken is cut."""
    order: Iterable[int] = range(len(turns))[:: -1 if how == "end" else 1]
    if how == "relevant":
        order = map(int, np.argsort(-index_of(question.dialogue).relevance(question), stable=True))
    kept = {}
    for n in order:
        if not room:
            break
        kept[n] = turns[n][-room:] if how == "end" else turns[n][:room]
        room -= len(kept[n])
    return dict(sorted(kept.items()))
