"""Finds the dialogues of one set that recur in another, exactly or reworded.

A dialogue is reduced to its letters, and a *piece* is any few consecutive ones. An index of sampled
pieces proposes a few candidates for each dialogue, and only those are compared in full. The work
for one dialogue is bounded by its own length, so the whole grows linearly.
"""

import functools
import gzip
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import DamagedError

THRESHOLD = 0.45  # The similarity from which a dialogue recurs.

_RECORD = "dream_jax seen, format 1"
_PIECE = 10  # Letters: a little over two English words.
_PART, _PART_STEP = 3000, 2500  # A longer text holds too many pieces by chance, so it is cut up.
_SHARE_SAMPLED, _FEWEST_SAMPLED = 1 / 8, 96  # Of a text's pieces.
_CANDIDATES, _HOLDERS = 3, 16  # Texts compared with each, and texts looked at for one piece.
_NUMBER = np.uint64(2**24 - 1)  # The low bits of an index entry number a text, beside a piece.
_MULTIPLIERS = np.random.PCG64(0).random_raw(_PIECE) | np.uint64(1)
# A label that was left in the text, as when a file has a whole dialogue on one line.
_LABEL = re.compile(r"([.!?\n\u3002]) ?\w++(?: \w++)? ?:(?!\d)")


class Match(NamedTuple):
    dialogue: Dialogue
    other: Dialogue
    similarity: float  # The share of the shorter one's letters that lie in pieces of the longer.
    exact: bool  # They have the same letters.


class Seen(frozenset[str]):
    """The letters of the dialogues that a system has trained on. Hashes of their pieces would
    take more room, and a sample of those would miss some of what `find_overlap` finds."""

    @classmethod
    def of(cls, questions: Sequence[Question]) -> "Seen":
        return cls(letters_of(questions))

    def holds(self, questions: Sequence[Question], exactly: bool = False) -> list[bool]:
        texts = letters_of(questions)
        found = self - {""} if exactly else _recurring(texts, self)
        return [text in found for text in texts]

    def to_bytes(self) -> bytes:
        return gzip.compress("\n".join([_RECORD, *sorted(self)]).encode(), 6, mtime=0)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Seen":
        try:
            version, *texts = gzip.decompress(content).decode().split("\n")
        except (OSError, EOFError, ValueError, zlib.error):
            version = ""
        if version != _RECORD:
            raise DamagedError("The record of the training data is damaged, or of a later release.")
        return cls(texts)


def letters_of(questions: Sequence[Question]) -> list[str]:
    return list(map(functools.cache(_letters), compared_texts(questions)))


def compared_texts(questions: Sequence[Question]) -> list[Dialogue]:
    """Each question's dialogue. With no passage, the question and its options stand in for one."""
    return [
        each.dialogue
        if each.dialogue.turns
        else Dialogue(each.dialogue.id, (Turn("", " ".join([each.text, *sorted(each.options)])),))
        for each in questions
    ]


def without_recurring(questions: Sequence[Question], others: Sequence[Question]) -> list[Question]:
    pairs = zip(questions, Seen.of(others).holds(questions), strict=True)
    return [question for question, recurs in pairs if not recurs]


def find_overlap(dialogues: Iterable[Dialogue], others: Iterable[Dialogue]) -> list[Match]:
    """One match for each of `dialogues` that recurs among `others`, in order."""
    ours = {each: _letters(each) for each in dict.fromkeys(dialogues)}
    theirs = {_letters(each): each for each in reversed(dict.fromkeys(others))}
    found = _recurring(ours.values(), theirs)
    pairs = ((each, *found[text]) for each, text in ours.items() if text in found)
    return [Match(each, theirs[other], share, ours[each] == other) for each, share, other in pairs]


def _recurring(texts: Iterable[str], others: Iterable[str]) -> dict[str, tuple[float, str]]:
    """For each that recurs, its similarity and its match."""
    ours, theirs = sorted(set(texts) - {""}), sorted(set(others) - {""})
    if not ours or not theirs:
        return {}
    stock = np.union1d(_boilerplate(ours), _boilerplate(theirs))
    found = {text: (1.0, text) for text in set(ours).intersection(theirs)}
    found |= _reworded([x for x in ours if x not in found], theirs, lambda x: _own(x, stock))
    # What many texts share may be no boilerplate, but a passage that recurs often.
    left = [text for text in ours if text not in found and _has(text, stock)]
    return found | _reworded(left, (x for x in theirs if _has(x, stock)), str, as_copies=True)


def _reworded(
    ours: list[str], theirs: Iterable[str], compared: Callable[[str], str], as_copies: bool = False
) -> dict[str, tuple[float, str]]:
    owners = {part: text for text in theirs if ours for part in _parts(compared(text))}
    index, matches = _Index(list(owners)), {}
    for text in ours:
        pairs = (index.match(part, as_copies) for part in _parts(compared(text)))
        if best := max(filter(None, pairs), default=None):
            matches[text] = best[0], owners[best[1]]
    return matches


def _letters(dialogue: Dialogue) -> str:
    """What is said, without case, spaces, punctuation or speaker labels."""
    text = unicodedata.normalize("NFKC", "".join(f"\n{turn.text}" for turn in dialogue.turns))
    letters = re.sub(r"[\W_]+", "", (_LABEL.sub(r"\1", text) if ":" in text else text).casefold())
    if letters.isascii():
        return letters
    # A Chinese, Japanese or Korean character says about as much as three letters.
    return "".join(c * 3 if unicodedata.east_asian_width(c) == "W" else c for c in letters)


def _pieces(text: str) -> np.ndarray:
    """A hash of the piece that starts at each letter."""
    if len(text) < _PIECE:
        return np.zeros(0, np.uint64)
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)
    return np.correlate(codes, _MULTIPLIERS) & ~_NUMBER


def _distinct(values: np.ndarray) -> np.ndarray:
    """Like np.unique, which is several times slower on short arrays."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def _among(pieces: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each piece, whether it is one of the `known`, which are sorted."""
    return known.take(known.searchsorted(pieces), mode="clip") == pieces


def _covered(pieces: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each letter, whether it lies in one of the `known` pieces."""
    return np.convolve(_among(pieces, known), np.ones(_PIECE, np.float32)) > 0


def _boilerplate(texts: Sequence[str]) -> np.ndarray:
    """The pieces that ten texts hold, and a quarter of all, going by up to 1,000 of them."""
    sample = [texts[n] for n in np.random.default_rng(0).permutation(len(texts))[:1000]]
    held = [_distinct(_pieces(text[:_PART] + text[_PART:][-_PART:])) for text in sample]
    pieces, counts = np.unique(np.concatenate(held), return_counts=True)
    return pieces[counts >= max(10, len(sample) / 4)]


def _has(text: str, boilerplate: np.ndarray) -> bool:
    if len(text) < _PIECE or not len(boilerplate):
        return False
    return bool(_among(_pieces(text)[::5], boilerplate).mean() > 0.25)


def _gaps(covered: np.ndarray) -> list[slice]:
    """The stretches of several words that are not covered."""
    return [slice(*each.span()) for each in re.finditer(b"\0{30,}", covered.tobytes())]


def _own(text: str, boilerplate: np.ndarray) -> str:
    """The text without its boilerplate. With next to nothing of its own, it counts whole."""
    if not _has(text, boilerplate):
        return text
    own = "".join(text[gap] for gap in _gaps(_covered(_pieces(text), boilerplate)))
    return own if len(own) > 0.1 * len(text) else text


def _shares_only_a_notice(covered: np.ndarray) -> bool:
    """A rewording differs here and there. A header and a footer are unbroken, around other text."""
    unbroken = sorted(map(len, covered.tobytes().split(b"\0")))
    return bool(_gaps(covered)) and sum(unbroken[-2:]) > 0.85 * sum(unbroken)


def _parts(text: str) -> Iterator[str]:
    if len(text) < _PIECE:
        return
    last = max(0, len(text) - _PART)
    for start in (*range(0, last, _PART_STEP), last):
        yield text[start : start + _PART]


def _sample(pieces: np.ndarray) -> np.ndarray:
    """The lowest hashes, so that two texts tend to keep the same ones of what they share."""
    return _distinct(pieces)[: max(_FEWEST_SAMPLED, int(_SHARE_SAMPLED * len(pieces)))]


class _Index:
    def __init__(self, texts: Sequence[str]):
        self._texts, self._lengths = texts, np.array(list(map(len, texts)))
        entries = [_sample(_pieces(text)) | np.uint64(n) for n, text in enumerate(texts)]
        self._entries = np.concatenate([np.zeros(0, np.uint64), *entries])
        self._entries.sort()

    def match(self, text: str, as_copies: bool) -> tuple[float, str] | None:
        """The similarity to the likeliest indexed text that passes the threshold, and that text."""
        pieces = _pieces(text)
        for other in self._candidates(pieces):
            shorter, longer = sorted([pieces, _pieces(other)], key=len)
            covered = _covered(shorter, np.sort(longer))
            # A very short text counts as longer, or one stock phrase would make it recur.
            size = max(len(covered), 60, min(100, max(len(text), len(other))))
            similarity = np.count_nonzero(covered) / size
            if similarity >= THRESHOLD and not (as_copies and _shares_only_a_notice(covered)):
                return float(similarity), other
        return None

    def _candidates(self, pieces: np.ndarray) -> list[str]:
        """Each sampled piece has one vote, which it divides between the texts that hold it."""
        sample = _sample(pieces)
        starts = self._entries.searchsorted(sample)
        counts = self._entries.searchsorted(sample | _NUMBER, "right") - starts
        piece, nth = np.nonzero(np.arange(_HOLDERS) < counts[:, None])
        holders = self._entries[starts[piece] + nth] & _NUMBER
        numbers, voted_for, shared = np.unique(holders, return_inverse=True, return_counts=True)
        votes = np.bincount(voted_for, 1 / counts[piece])
        lengths = self._lengths[numbers]
        sampled = np.clip(_FEWEST_SAMPLED / np.maximum(lengths, len(pieces)), _SHARE_SAMPLED, 1)
        # Even a thorough rewording keeps more than a twentieth of what a copy would share.
        likely = shared > 0.05 * sampled * np.minimum(lengths, len(pieces))
        ranked = numbers[likely][np.argsort(-votes[likely], kind="stable")]
        return [self._texts[n] for n in ranked[:_CANDIDATES]]
