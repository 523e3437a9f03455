"""Questions as the readers see them: word ids, one question in each row."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dream_jax.data.types import Answer, Dialogue, Question
from dream_jax.data.words import sentences
from dream_jax.nn.batches import BatchPlan, Row, group_rows, padded, padded_options
from dream_jax.readers.models import WORDS_PER_SENTENCE

PADDING, UNKNOWN = "<padding>", "<unknown>"  # Ids 0 and 1.

_SHORTEST_ROW = 48


def tokens(text: str) -> list[str]:
    return re.findall(r"\d+(?:[:.]\d+)+|\w+|\S", text.lower())


def passage_sentences(dialogue: Dialogue) -> list[list[str]]:
    """A speaker's label stays on the first sentence of the turn."""
    return [tokens(each) for turn in dialogue.turns for each in sentences(str(turn))]


class WordExamples:
    """The readers' `Examples`. Nothing is ever cut."""

    truncated = 0

    def __init__(self, questions: Sequence[Question], vocabulary: Mapping[str, int]):
        def ids(words: list[str]) -> list[int]:
            return [vocabulary.get(word, 1) for word in words]

        passage = functools.cache(lambda dialogue: list(map(ids, passage_sentences(dialogue))))
        self._words, self._targets = list(vocabulary), [question.targets for question in questions]
        self._passages = [passage(question.dialogue) for question in questions]
        self._questions = [ids(tokens(question.text)) for question in questions]
        self._options = [[ids(tokens(text)) for text in question.options] for question in questions]
        self._most_options = max(map(len, self._options))
        longest = max(map(len, itertools.chain(self._questions, *self._options)))
        self._width = -(-longest // 8) * 8

    @staticmethod
    def words(questions: Sequence[Question]) -> list[str]:
        """Padding, the unknown word, and then these questions' words, the commonest first."""
        dialogues = dict.fromkeys(question.dialogue for question in questions)
        counts = Counter(w for d in dialogues for each in passage_sentences(d) for w in each)
        counts.update(w for q in questions for text in (q.text, *q.options) for w in tokens(text))
        return [PADDING, UNKNOWN, *(word for word, _ in counts.most_common())]

    def plan(self, rows: int, length: int, rng: np.random.Generator | None) -> list[BatchPlan]:
        """Rows double in length. A batch of those past `length` has fewer of them."""
        by_length: dict[int, list[Row]] = defaultdict(list)
        for n, passage in enumerate(self._passages):
            size = max(sum(map(len, passage)), WORDS_PER_SENTENCE * len(passage), 1)
            by_length[_SHORTEST_ROW << ((size - 1) // _SHORTEST_ROW).bit_length()].append((n,))
        sizes = {each: max(1, min(rows, rows * length // each)) for each in by_length}
        return group_rows(by_length, sizes, rng)

    def arrays(self, rows: Sequence[Row], length: int) -> dict[str, np.ndarray]:
        def of_rows(values: Sequence) -> list:
            return [values[row[0]] if row else [] for row in rows]

        B, C, W = len(rows), self._most_options, self._width
        passages = of_rows(self._passages)
        numbers = [[n for n, each in enumerate(p, start=1) for _ in each] for p in passages]
        target_BC = np.array(
            [[*x, *[0] * (C - len(x))] for x in of_rows(self._targets)], np.float32
        )
        return {
            "passage": padded([list(itertools.chain(*each)) for each in passages], (B, length)),
            "sentence": padded(numbers, (B, length)),
            "question": padded(of_rows(self._questions), (B, W)),
            "options": padded_options(of_rows(self._options), (B, C, W)),
            "target": target_BC,
            "is_answer": (target_BC.argmax(1)[:, None] == np.arange(C)) & (target_BC > 0),
        }

    def answers(self, row: Row, scores: np.ndarray) -> Iterator[tuple[int, Answer]]:
        for n in row:
            yield n, Answer(tuple(scores[: len(self._options[n])].tolist()))

    def show(self) -> str:
        parts = [("passage", each) for each in self._passages[0]]
        parts += [("question", self._questions[0]), *(("option", o) for o in self._options[0])]
        return "\n".join(
            f"{tag:>10} | {' '.join(self._words[n] for n in ids)}" for tag, ids in parts
        )
