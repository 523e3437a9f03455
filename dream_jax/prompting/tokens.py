"""The tokens that each option's whole text would give, without tokenising a dialogue many times.

A tokenizer may open a text with a space, or join characters across the end of a turn, so texts
tokenised apart can differ from the same texts tokenised together. Such effects are local. So a
text is tokenised after the last few tokens' worth of what comes before it, and any of those tokens
that it changes are taken back.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from dream_jax.data.types import Dialogue

Ids = list[int]

_TAIL_TOKENS = 8
_TEXTS_AT_ONCE = 2048


class Texts(NamedTuple):
    """What follows a dialogue."""

    dialogue: Dialogue
    question: str
    options: Sequence[str]


class Tokens(NamedTuple):
    lead: Ids  # The end of the opening, where that depends on what follows.
    turns: Sequence[Ids]
    question: Ids
    options: Sequence[Ids]


class Tokeniser(NamedTuple):
    """Each method returns the opening's tokens that all questions share, then each one's own."""

    tokenizer: Tokenizer
    aliases: Mapping[int, int] = {}  # The real ids of the stand-ins that chat.py adds.

    def whole(
        self, opening: str, dialogues: Mapping[Dialogue, Sequence[str]], asked: Sequence[Texts]
    ) -> tuple[Ids, list[Tokens]]:
        (((opened,), tail),) = self._split([[opening]])
        split = self._split([[tail, *turns] for turns in dialogues.values()])
        read = dict(zip(dialogues, split, strict=True))
        encoded = self._ids(
            read[each.dialogue][1] + text
            for each in asked
            for text in ("", each.question, *(each.question + option for option in each.options))
        )
        found = []
        for each in asked:
            before, question, *options = itertools.islice(encoded, 2 + len(each.options))
            fork = _shared(question, *options)
            kept = _shared(before, question[:fork])
            lead, *turns = _without_last(read[each.dialogue][0], len(before) - kept)
            found.append(Tokens(lead, turns, question[kept:fork], [o[fork:] for o in options]))
        (before,) = self._ids([tail])
        kept = _shared(before, *(each.lead for each in found))
        (opened,) = _without_last([opened], len(before) - kept)
        return opened, [each._replace(lead=each.lead[kept:]) for each in found]

    def apart(
        self, opening: str, dialogues: Mapping[Dialogue, Sequence[str]], asked: Sequence[Texts]
    ) -> tuple[Ids, list[Tokens]]:
        """Each text alone, for the runs that were trained so."""
        groups = [[opening], *dialogues.values(), *([t.question, *t.options] for t in asked)]
        texts = list(dict.fromkeys(itertools.chain.from_iterable(groups)))
        ids = dict(zip(texts, self._ids(texts), strict=True))
        turns = {dialogue: [ids[text] for text in own] for dialogue, own in dialogues.items()}
        return ids[opening], [
            Tokens([], turns[each.dialogue], ids[each.question], [ids[o] for o in each.options])
            for each in asked
        ]

    def paired(
        self, opening: str, dialogues: Mapping[Dialogue, Sequence[str]], asked: Sequence[Texts]
    ) -> list[Tokens]:
        """The dialogue is one text, less its last line break. The rest is another."""
        texts = [[opening, *turns] for turns in dialogues.values()]
        split = self._split([[*each[:-1], each[-1].removesuffix("\n")] for each in texts])
        read = {each: pieces for each, (pieces, _) in zip(dialogues, split, strict=True)}
        encoded = self._ids(each.question + x for each in asked for x in ("", *each.options))
        found = []
        for each in asked:
            question, *options = itertools.islice(encoded, 1 + len(each.options))
            (lead, *turns), fork = read[each.dialogue], _shared(question, *options)
            found.append(Tokens(lead, turns, question[:fork], [o[fork:] for o in options]))
        return found

    def _split(self, texts: Sequence[Sequence[str]]) -> Iterator[tuple[list[Ids], str]]:
        """For each text in pieces: the tokens that start in each piece, and the text's tail."""
        encodings = _in_batches(self.tokenizer.encode_batch, map("".join, texts))
        for pieces, encoding in zip(texts, encodings, strict=True):
            ids, starts = self._real(encoding), [start for start, _ in encoding.offsets]
            ends = itertools.accumulate(map(len, pieces[:-1]))
            cuts = [0, *(bisect.bisect_left(starts, end) for end in ends), len(ids)]
            tail = "".join(pieces)[starts[-_TAIL_TOKENS] if len(ids) > _TAIL_TOKENS else 0 :]
            yield [ids[start:stop] for start, stop in itertools.pairwise(cuts)], tail

    def _ids(self, texts: Iterable[str]) -> Iterator[Ids]:
        return map(self._real, _in_batches(self.tokenizer.encode_batch_fast, texts))

    def _real(self, encoding: Encoding) -> Ids:
        return [self.aliases.get(n, n) for n in encoding.ids] if self.aliases else encoding.ids


def _in_batches(encode: Callable[..., list[Encoding]], texts: Iterable[str]) -> Iterator[Encoding]:
    """An encoding is far larger than its ids, so few are held at once."""
    remaining = iter(texts)
    while batch := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
        yield from encode(batch, add_special_tokens=False)


def _shared(*sequences: Ids) -> int:
    """How many tokens all start with. The first and last in sorted order differ soonest."""
    first, last = min(sequences), max(sequences)
    return next((n for n, token in enumerate(first) if token != last[n]), len(first))


def _without_last(pieces: Sequence[Ids], count: int) -> list[Ids]:
    kept = list(pieces)
    for n in reversed(range(len(kept))):
        if count <= 0:
            break
        kept[n], count = kept[n][:-count], count - len(kept[n])
    return kept
