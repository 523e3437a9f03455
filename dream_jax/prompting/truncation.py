"""Chooses what survives of a dialogue that passes the context or the user's budget."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dream_jax.data.types import Dialogue, Question
from dream_jax.data.words import STOP_WORDS, words
from dream_jax.prompting.tokens import Ids

# A reply seldom repeats the words of what it answers, so a turn lends some to its neighbours.
_NEIGHBOUR_SHARE = 0.5


def _content(text: str) -> list[str]:
    return [word for word in words(text) if word not in STOP_WORDS]


class TurnIndex:
    """Where each word of a dialogue occurs, so that a question visits only its own words."""

    def __init__(self, dialogue: Dialogue):
        turns = [_content(turn.text) for turn in dialogue.turns]
        sizes = np.array(list(map(len, turns)), int)
        self._turn_N, self._ends = np.arange(len(turns)).repeat(sizes), sizes.cumsum()
        pairs = zip(turns, map(Counter, turns), strict=True)
        self._weight_N = np.log1p([1 / counts[word] for turn, counts in pairs for word in turn])
        places = defaultdict(list)
        for place, word in enumerate(itertools.chain.from_iterable(turns)):
            places[word].append(place)
        self._places = {word: np.array(each) for word, each in places.items()}

    def relevance(self, question: Question) -> np.ndarray:
        """Each turn's sliding-window score, averaged over the options.

        Stop words do not count. Every option counts alike, so the choice gives no answer away.
        """
        asked = _content(question.text)
        scores = [self._best_windows({*asked, *_content(option)}) for option in question.options]
        own = np.pad(np.mean(scores, axis=0), 1)
        return (own[1:-1] + _NEIGHBOUR_SHARE * (own[:-2] + own[2:])).round(9)

    def _best_windows(self, sought: set[str]) -> np.ndarray:
        """A turn's best window can always start at one of the sought words."""
        best = np.zeros(len(self._ends))
        if found := [self._places[word] for word in sought & self._places.keys()]:
            hits = np.sort(np.concatenate(found))
            turns, totals = self._turn_N[hits], np.pad(self._weight_N[hits].cumsum(), (1, 0))
            stops = np.searchsorted(hits, np.minimum(hits + len(sought), self._ends[turns]))
            np.maximum.at(best, turns, totals[stops] - totals[:-1])
        return best


def shortened(
    question: Question,
    turns: Sequence[Ids],
    room: int,
    how: str,
    index_of: Callable[[Dialogue], TurnIndex],
) -> dict[int, Ids]:
    """The turns that fill the room, by their numbers. Only the last one to be taken is cut."""
    order: Iterable[int] = range(len(turns))
    if how == "end":
        order = reversed(range(len(turns)))
    elif how == "relevant":
        order = map(int, np.argsort(-index_of(question.dialogue).relevance(question), stable=True))
    kept = {}
    for n in order:
        if not room:
            break
        kept[n] = turns[n][-room:] if how == "end" else turns[n][:room]
        room -= len(kept[n])
    return dict(sorted(kept.items()))
