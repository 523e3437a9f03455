"""Turns words into ids once, and feeds the JIT kernel batches of a few fixed shapes."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dream_jax.lexical import kernel
from dream_jax.lexical.stop_words import STOP_WORDS

Words = Sequence[Any]  # Strings, or their ids.
Lookup = Callable[[Sequence[str]], np.ndarray]  # A vector for each word, zero if it has none.

_WORDS_PER_BATCH = 2**14  # Few enough for a batch's arrays to stay in the processor's cache.


class Problem(NamedTuple):
    """A question and its options, to be matched against one passage."""

    passage: Words
    question: Words
    options: Sequence[Words]


class Bucketed(NamedTuple):
    members: list[int]  # The problem in each row. Any further rows are padding.
    arrays: tuple[np.ndarray, ...]


def padded(lists: Sequence[Sequence[int]], shape: tuple[int, ...], fill: int) -> np.ndarray:
    """One list for each entry of the leading axes, in order."""
    result = np.full(shape, fill, np.int32)
    lengths = np.fromiter(map(len, lists), int, len(lists))
    rows = result.reshape(-1, shape[-1])[: len(lists)]
    rows[np.arange(shape[-1]) < lengths[:, None]] = list(itertools.chain.from_iterable(lists))
    return result


def _round_up(size: int, smallest: int) -> int:
    while smallest < size:
        smallest *= 4
    return smallest


def buckets(problems: Sequence[Problem]) -> Iterator[tuple[list[int], int, int, int, int]]:
    """Yields batches: their problems and their sizes B, L, C and W. Each shape compiles once."""
    by_shape = defaultdict(list)
    for n, (passage, question, options) in enumerate(problems):
        widest = max(len(question), *map(len, options))
        by_shape[_round_up(len(passage), 48), max(3, len(options)), _round_up(widest, 32)].append(n)
    for (L, C, W), members in by_shape.items():
        members.sort(key=lambda n: len(problems[n].passage))  # A scan stops at a batch's longest.
        B = max(1, _WORDS_PER_BATCH // L)
        for start in range(0, len(members), B):
            yield members[start : start + B], B, L, C, W


def padded_options(options: Sequence[Sequence[Words]], shape: tuple[int, ...]) -> np.ndarray:
    return padded(
        [o for each in options for o in [*each, *[[]] * (shape[1] - len(each))]], shape, -1
    )


def encode(problems: Sequence[Problem]) -> list[Bucketed]:
    ids: dict[str, int] = defaultdict(itertools.count(1).__next__)
    stop_words = np.int32(max(ids[word] for word in sorted(STOP_WORDS)))

    def distinct(words: Words) -> list[int]:
        return list(map(ids.__getitem__, set(words)))

    batches = []
    for members, B, L, C, W in buckets(problems):
        held = [problems[n] for n in members]
        passage_BL = padded([list(map(ids.__getitem__, p.passage)) for p in held], (B, L), 0)
        question_BW = padded([distinct(p.question) for p in held], (B, W), -1)
        options_BCW = padded_options([list(map(distinct, p.options)) for p in held], (B, C, W))
        row_and_word_BL = np.arange(B)[:, None] << 32 | passage_BL
        _, inverse, counts = np.unique(row_and_word_BL, return_inverse=True, return_counts=True)
        count_BL = counts[inverse].reshape(B, L).astype(np.int32)
        arrays = passage_BL, count_BL, question_BW, options_BCW, stop_words
        batches.append(Bucketed(members, arrays))
    return batches


def _host() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]


def run(function: Callable[..., Any], batches: Sequence[Bucketed]) -> Any:
    """Applies a kernel to each batch. Each of its [B, C] outputs becomes [problems, options].

    Ties decide a third of DREAM's questions, so this is in float64, and so on the host's CPU.
    """
    with jax.enable_x64(True), jax.default_device(_host()):
        outputs = [function(*batch.arrays) for batch in batches]

    def collect(*parts: jax.Array) -> np.ndarray:
        count = sum(len(batch.members) for batch in batches)
        whole = np.zeros((count, max(part.shape[1] for part in parts)), parts[0].dtype)
        for batch, part in zip(batches, parts, strict=True):
            whole[batch.members, : part.shape[1]] = np.asarray(part)[: len(batch.members)]
        return whole

    return jax.tree.map(collect, *outputs)


def match(problems: Sequence[Problem]) -> kernel.Matches:
    return run(kernel.match, encode(problems))


def cosines(problems: Sequence[Problem], vectors: Lookup) -> np.ndarray:
    """cs, over the words that have a vector and are not stop words."""
    texts = [text for problem in problems for text in (problem.passage, *problem.options)]
    vocabulary = sorted(set().union(*texts) - STOP_WORDS)
    found = vectors(vocabulary)
    ids = {word: n + 1 for n, word in enumerate(vocabulary) if found[n].any()}
    table_VE = np.zeros((_round_up(len(found) + 1, 1024), found.shape[1]), np.float32)
    table_VE[1 : len(found) + 1] = found

    def known(words: Words) -> list[Any]:
        return [ids[word] for word in words if word in ids]

    encoded = [
        Problem(known(each.passage), (), list(map(known, each.options))) for each in problems
    ]
    batches = []
    for members, B, L, C, W in buckets(encoded):
        passage_BL = padded([encoded[n].passage for n in members], (B, L), 0)
        options_BCW = padded_options([encoded[n].options for n in members], (B, C, W))
        batches.append(Bucketed(members, (passage_BL, options_BCW)))
    return run(functools.partial(kernel.best_cosine, jax.device_put(table_VE, _host())), batches)


def settle_ties(scores: np.ndarray) -> np.ndarray:
    """Makes scores that differ only by rounding equal, so that the first option wins the tie."""
    is_close = np.abs(scores[..., :, None] - scores[..., None, :]) < 1e-9
    return np.take_along_axis(scores, is_close.argmax(-1), axis=-1)
