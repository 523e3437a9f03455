"""Matches each option's words against a passage: in batches of fixed shape, for the JIT kernel."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dream_jax.data.types import Dialogue, Question
from dream_jax.data.words import STOP_WORDS, turn_words, words
from dream_jax.lexical import kernel

Words = Sequence[str]
Lookup = Callable[[Words], np.ndarray]  # A vector for each word, zero if it has none.
Batch = tuple[int, tuple[Any, ...]]  # How many problems it holds, and the kernel's arguments.

_WORDS_PER_BATCH = 2**15  # Few enough for a batch's arrays to stay in the processor's cache.
_PROBLEMS_PER_BATCH = 512


class Problem(NamedTuple):
    """A question and its options, to be matched against one passage."""

    passage: Words
    question: Words
    options: Sequence[Words]


class Views(NamedTuple):
    """A question's two views of its dialogue: everyone's words, and its target speaker's."""

    problems: list[Problem]
    rows: np.ndarray  # [2, questions]: the problem for everyone, and that for the target.


def views(
    questions: Sequence[Question], focused: bool, name_speakers: bool = False, as_said: bool = False
) -> Views:
    """With no target, or without `focused`, the second view is the first and costs nothing.

    As in the authors' code, cs reads the turns `as_said`: with no labels and no negation rule.
    """

    @functools.cache
    def spoken(dialogue: Dialogue) -> list[list[str]]:
        turns = dialogue.turns
        return [words(turn.text) for turn in turns] if as_said else turn_words(turns, name_speakers)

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
            own = passage(question.dialogue, question.target)
            problems.append(problems[n]._replace(passage=own))
    return Views(problems, rows)


def _runs(problems: Sequence[Problem]) -> Iterator[Sequence[Problem]]:
    """Consecutive problems that fill a batch. One that is too long has a batch to itself."""
    start = spoken = listed = 0
    for n, (passage, question, options) in enumerate(problems):
        own = len(question) + sum(map(len, options))
        is_full = max(spoken + len(passage), 4 * (listed + own)) > _WORDS_PER_BATCH
        if n > start and (is_full or n - start == _PROBLEMS_PER_BATCH):
            yield problems[start:n]
            start, spoken, listed = n, 0, 0
        spoken += len(passage)
        listed += own
    yield problems[start:]


def encode(problems: Sequence[Problem]) -> list[Batch]:
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    last_stop_word = max(ids[word] for word in STOP_WORDS)
    B = _PROBLEMS_PER_BATCH
    C = max(3, *(len(problem.options) for problem in problems))
    batches = []
    for held in _runs(problems):
        options = [set(o) for p in held for o in [*p.options, *[()] * (C - len(p.options))]]
        groups: list[Any] = [[p.passage for p in held], [set(p.question) for p in held], options]
        owners = [np.arange(len(texts)).repeat(list(map(len, texts))) for texts in groups]
        every = np.fromiter(map(ids.__getitem__, itertools.chain(*itertools.chain(*groups))), int)
        problem = np.concatenate([owners[0], owners[1], owners[2] // C])
        distinct, own_ids = np.unique(problem << 32 | every, return_inverse=True)

        N = _WORDS_PER_BATCH
        while max(len(owners[0]), 4 * (len(every) - len(owners[0]))) > N:
            N *= 4  # In large steps, since each distinct shape costs a compilation.
        parts = np.split(own_ids + 1, np.cumsum([len(owners[0]), len(owners[1])]))
        texts = [
            kernel.Texts(_filled(word, size, 0), _filled(owner, size, B * C))
            for word, owner, size in zip(parts, owners, (N, N // 4, N // 4), strict=True)
        ]
        is_content_V = np.zeros(N + N // 4 + 1, bool)
        is_content_V[1 : len(distinct) + 1] = distinct & 0xFFFFFFFF > last_stop_word
        batches.append((len(held), (*texts, is_content_V, B, C)))
    return batches


def _filled(values: np.ndarray, size: int, fill: int) -> Any:
    return np.pad(values.astype(np.int32), (0, size - len(values)), constant_values=fill)


def run(batches: Sequence[Batch]) -> kernel.Matches:
    """A third of DREAM's questions are ties, so this is in float64, and so on the host's CPU."""
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out, and no command has put it back.
        host = jax.local_devices()[0]
    with jax.enable_x64(True), jax.default_device(host):
        outputs = [kernel.match(*arguments) for _, arguments in batches]
    is_held = np.concatenate([np.arange(_PROBLEMS_PER_BATCH) < size for size, _ in batches])
    return jax.tree.map(lambda *parts: np.concatenate(parts)[is_held], *outputs)


def match(problems: Sequence[Problem]) -> kernel.Matches:
    return run(encode(problems))


def cosines(problems: Sequence[Problem], vectors: Lookup) -> np.ndarray:
    """cs, [problems, most options], over the words that have a vector and are not stop words."""
    texts = [text for problem in problems for text in (problem.passage, *problem.options)]
    vocabulary = sorted(set().union(*texts) - STOP_WORDS)
    table = vectors(vocabulary).astype(float)
    ids = {word: n for n, word in enumerate(vocabulary) if table[n].any()}
    result = np.zeros((len(problems), max(len(problem.options) for problem in problems)))
    for row, (passage, _, options) in zip(result, problems, strict=True):
        spoken = table[[ids[word] for word in passage if word in ids]]
        prefix = np.vstack([np.zeros(table.shape[1]), spoken.cumsum(0)])
        for n, option in enumerate(options):
            own = table[[ids[word] for word in option if word in ids]]
            if size := min(len(own), len(spoken)):
                windows, total = prefix[size:] - prefix[:-size], own.sum(0)
                squares = np.einsum("we,we->w", windows, windows) * (total @ total)
                row[n] = (windows @ total / np.maximum(np.sqrt(squares), 1e-24)).max()
    return result
