"""Finds the dialogues of one set that recur in another, exactly or reworded.

A dialogue is reduced to its letters, and a *piece* is any few consecutive ones. An index of sampled
pieces proposes a few candidates for each dialogue, and only those are compared in full. The work
for one dialogue is bounded by its own length, so the whole grows linearly.
"""

import base64
import functools
import gzip
import hashlib
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import DamagedError

THRESHOLD = 0.45  # The similarity from which a dialogue recurs.

_RECORD = "dream_jax hashes, format 1"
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
    """The dialogues that a system has trained on, as hashes alone.

    An entry has the hash of a whole text, a length, and the sorted sample of a part's pieces.
    """

    @classmethod
    def of(cls, questions: Sequence[Question]) -> "Seen":
        texts = sorted(set(letters_of(questions)) - {""})
        stock, entries = _boilerplate(texts), []
        for text in texts:
            for part in [*_parts(_own(text, stock))] or [""]:
                sample = np.sort(_shortened(_sample(_pieces(part))) >> 32).astype("<u4")
                entries.append(
                    f"{_hash(text)} {len(part)} {base64.b64encode(sample.data).decode()}"
                )
        return cls(entries)

    def holds(self, questions: Sequence[Question], exactly: bool = False) -> list[bool]:
        texts, entries = letters_of(questions), [x.split(" ") for x in sorted(self) if " " in x]
        wholes = {whole for whole, _, _ in entries}
        if exactly or not entries:
            return [_hash(text) in wholes for text in texts]
        stored = (np.frombuffer(base64.b64decode(sample), "<u4") for _, _, sample in entries)
        samples = [each.astype(np.uint64) << 32 for each in stored]
        lengths = [int(length) for _, length, _ in entries]
        index, stock = _Index(samples, lengths), _boilerplate(sorted(set(texts)))

        def recurs(part: str) -> bool:
            pieces = _pieces(part)
            distinct, places = np.unique(_shortened(pieces), return_index=True)
            once = np.zeros_like(pieces)  # A phrase counts once, however often we repeat it.
            once[places] = distinct
            for n in index.candidates(_shortened(_sample(pieces)), len(pieces)):
                # A shared letter lies in about six shared pieces, and the sample may lack them all.
                noticed = 1 - (1 - len(samples[n]) / (lengths[n] - _PIECE + 1)) ** 6
                shared = np.count_nonzero(_covered(once, samples[n])) / noticed
                if _similarity(shared, len(part), lengths[n]) >= THRESHOLD:
                    return True
            return False

        found = {text for text in texts if _hash(text) in wholes}
        found |= {x for x in set(texts) - found if any(map(recurs, _parts(_own(x, stock))))}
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


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _shortened(pieces: np.ndarray) -> np.ndarray:
    """The 32 bits that a record keeps. The highest say little, since a sample has the lowest."""
    return pieces << 8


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
    texts = letters_of(questions)
    found = _recurring(texts, letters_of(others))
    return [question for question, text in zip(questions, texts, strict=True) if text not in found]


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
    parts = list(owners)
    index = _Index([_sample(_pieces(part)) for part in parts], list(map(len, parts)))

    def match(part: str) -> tuple[float, str] | None:
        """With the likeliest candidate that passes the threshold."""
        pieces = _pieces(part)
        for other in (parts[n] for n in index.candidates(_sample(pieces), len(pieces))):
            shorter, longer = sorted([pieces, _pieces(other)], key=len)
            covered = _covered(shorter, np.sort(longer))
            similarity = _similarity(int(covered.sum()), len(part), len(other))
            if similarity >= THRESHOLD and not (as_copies and _shares_only_a_notice(covered)):
                return similarity, other
        return None

    best = {x: max(filter(None, map(match, _parts(compared(x)))), default=None) for x in ours}
    return {text: (pair[0], owners[pair[1]]) for text, pair in best.items() if pair}


def _similarity(shared: float, *lengths: int) -> float:
    """A very short text counts as longer, or one stock phrase would make it recur."""
    return float(shared / max(min(lengths), 60, min(100, max(lengths))))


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
    pieces, counts = np.unique(np.concatenate([_pieces(""), *held]), return_counts=True)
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
    def __init__(self, samples: Sequence[np.ndarray], lengths: Sequence[int]):
        self._lengths = np.array(lengths)
        entries = [sample | np.uint64(n) for n, sample in enumerate(samples)]
        self._entries = np.sort(np.concatenate([np.zeros(0, np.uint64), *entries]))

    def candidates(self, sample: np.ndarray, length: int) -> np.ndarray:
        """Each sampled piece has one vote, which it divides between the texts that hold it."""
        starts = self._entries.searchsorted(sample)
        counts = self._entries.searchsorted(sample | _NUMBER, "right") - starts
        piece, nth = np.nonzero(np.arange(_HOLDERS) < counts[:, None])
        holders = self._entries[starts[piece] + nth] & _NUMBER
        numbers, voted_for, shared = np.unique(holders, return_inverse=True, return_counts=True)
        votes = np.bincount(voted_for, 1 / counts[piece])
        lengths = self._lengths[numbers]
        sampled = np.clip(_FEWEST_SAMPLED / np.maximum(lengths, length), _SHARE_SAMPLED, 1)
        # Even a thorough rewording keeps more than a twentieth of what a copy would share.
        likely = shared > 0.05 * sampled * np.minimum(lengths, length)
        ranked = numbers[likely][np.argsort(-votes[likely], kind="stable")]
        return ranked[:_CANDIDATES]
