"""Turns words into ids once, and feeds the JIT kernels batches of a few fixed shapes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dream_jax.lexical import kernel
from dream_jax.lexical.stop_words import STOP_WORDS
from dream_jax.nn.batches import padded, padded_options

Words = Sequence[str]
Lookup = Callable[[Words], np.ndarray]  # A vector for each word, zero if it has none.

_WORDS_PER_BATCH = 2**15  # Few enough for a batch's arrays to stay in the processor's cache.
_PROBLEMS_PER_BATCH = 512
_COSINES_PER_BATCH = 64


class Problem(NamedTuple):
    """A question and its options, to be matched against one passage."""

    passage: Words
    question: Words
    options: Sequence[Words]


class Batch(NamedTuple):
    members: Sequence[int]  # The problem in each row of the result. Further rows are padding.
    arguments: tuple[Any, ...]


def _round_up(size: int, smallest: int) -> int:
    """Each distinct shape costs a compilation, so sizes go up by fours."""
    while smallest < size:
        smallest *= 4
    return smallest


def _most_options(problems: Sequence[Problem]) -> int:
    return max(3, *(len(problem.options) for problem in problems))


def _runs(problems: Sequence[Problem]) -> Iterator[range]:
    """Consecutive problems that fill a batch. One that is too long has a batch to itself."""
    start = words = listed = 0
    for n, (passage, question, options) in enumerate(problems):
        own = len(question) + sum(map(len, options))
        words, listed = words + len(passage), listed + own
        is_full = max(words, 4 * listed) > _WORDS_PER_BATCH or n - start == _PROBLEMS_PER_BATCH
        if is_full and n > start:
            yield range(start, n)
            start, words, listed = n, len(passage), own
    yield range(start, len(problems))


def encode(problems: Sequence[Problem]) -> list[Batch]:
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    last_stop_word = max(ids[word] for word in STOP_WORDS)
    B, C = _PROBLEMS_PER_BATCH, _most_options(problems)
    batches = []
    for members in _runs(problems):
        held = problems[members.start : members.stop]
        options = [set(o) for p in held for o in [*p.options, *[()] * (C - len(p.options))]]
        groups: list[Sequence[Any]] = [
            [p.passage for p in held],
            [set(p.question) for p in held],
            options,
        ]
        owners = [np.arange(len(texts)).repeat(list(map(len, texts))) for texts in groups]
        words = np.fromiter(map(ids.__getitem__, itertools.chain(*itertools.chain(*groups))), int)
        problem = np.concatenate([owners[0], owners[1], owners[2] // C])
        distinct, own_ids = np.unique(problem << 32 | words, return_inverse=True)

        N = _round_up(max(len(owners[0]), 4 * (len(words) - len(owners[0]))), _WORDS_PER_BATCH)
        parts = np.split(own_ids + 1, np.cumsum([len(owners[0]), len(owners[1])]))
        texts = [
            kernel.Texts(_filled(word, size, 0), _filled(owner, size, B * C))
            for word, owner, size in zip(parts, owners, (N, N // 4, N // 4), strict=True)
        ]
        is_content_V = np.zeros(N + N // 4 + 1, bool)
        is_content_V[1 : len(distinct) + 1] = distinct & 0xFFFFFFFF > last_stop_word
        batches.append(Batch(members, (*texts, is_content_V, B, C)))
    return batches


def _filled(values: np.ndarray, size: int, fill: int) -> Any:
    return np.pad(values.astype(np.int32), (0, size - len(values)), constant_values=fill)


def _host() -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out, and no command has put it back.
        return jax.local_devices()[0]


def run(function: Callable[..., Any], batches: Sequence[Batch]) -> Any:
    """Applies a kernel to each batch. Each of its [B, C] outputs becomes [problems, C].

    A third of DREAM's questions are ties, so this is in float64, and so on the host's CPU.
    """
    with jax.enable_x64(True), jax.default_device(_host()):
        outputs = [function(*batch.arguments) for batch in batches]
    order = np.argsort(np.concatenate([batch.members for batch in batches]))

    def collect(*parts: jax.Array) -> np.ndarray:
        pairs = zip(batches, parts, strict=True)
        return np.concatenate([np.asarray(part)[: len(b.members)] for b, part in pairs])[order]

    return jax.tree.map(collect, *outputs)


def match(problems: Sequence[Problem]) -> kernel.Matches:
    return run(kernel.match, encode(problems))


def cosines(problems: Sequence[Problem], vectors: Lookup) -> np.ndarray:
    """cs, over the words that have a vector and are not stop words."""
    texts = [text for problem in problems for text in (problem.passage, *problem.options)]
    vocabulary = sorted(set().union(*texts) - STOP_WORDS)
    found = vectors(vocabulary)
    ids = {word: n + 1 for n, word in enumerate(vocabulary) if found[n].any()}
    spare_rows = _round_up(len(found) + 1, 4096) - len(found) - 1
    table_VE = jax.device_put(np.pad(found, ((1, spare_rows), (0, 0))), _host())

    def known(words: Words) -> list[int]:
        return [ids[word] for word in words if word in ids]

    passages = [known(problem.passage) for problem in problems]
    # The kernel stops at a batch's longest passage, so sorting them makes padding free.
    order = sorted(range(len(problems)), key=lambda n: len(passages[n]))
    B, C, batches = _COSINES_PER_BATCH, _most_options(problems), []
    for members in (order[n : n + B] for n in range(0, len(order), B)):
        options = [list(map(known, problems[n].options)) for n in members]
        L = _round_up(len(passages[members[-1]]), 1024)
        W = _round_up(max(map(len, itertools.chain(*options))), 32)
        passage_BL = padded([passages[n] for n in members], (B, L))
        batches.append(Batch(members, (table_VE, passage_BL, padded_options(options, (B, C, W)))))
    return run(kernel.best_cosine, batches)
