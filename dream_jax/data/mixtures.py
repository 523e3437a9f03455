"""The questions that a run trains on in each epoch: a pure function of the data, seed and epoch."""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dream_jax.data.option_order import shuffled
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError

MIX_SYNTAX = (
    "config.train.mix lists data sets with spaces between them, each as NAME or WEIGHT*NAME, as "
    'in "RACE 0.5*quiz.csv". Put quotes round a name that holds a space, a quote or a backslash.'
)

_WEIGHTED = re.compile(r"(\d*\.?\d+(?:e-?\d\d?)?)\*(.+)", re.DOTALL)
_SHARE, _DRAW, _OPTIONS = 1, 2, 3  # Each use of the seed has a random stream of its own.


class Portion(NamedTuple):
    """One set of a mixture. An epoch takes `per_epoch` questions, from where the last left off."""

    questions: Sequence[Question]
    per_epoch: Fraction

    @property
    def is_whole(self) -> bool:
        return self.per_epoch == len(self.questions)


@dataclass(frozen=True)
class TrainingData:
    train: Sequence[Question]  # Every question that any epoch may hold.
    dev: Sequence[Question]  # It chooses the best step.
    portions: Sequence[Portion] = ()  # With none, an epoch is all of `train`.
    other_dev: Mapping[str, Sequence[Question]] = field(default_factory=dict)  # By set.
    seed: int = 0
    shuffle_options: bool = False

    @property
    def varies(self) -> bool:
        """Whether one epoch's questions may differ from another's."""
        return self.shuffle_options or not all(each.is_whole for each in self.portions)

    def epoch(self, number: int) -> Sequence[Question]:
        drawn = [
            question
            for place, portion in enumerate(self.portions)
            for question in _draw(portion, number, [self.seed, place])
        ]
        questions = drawn if self.portions else self.train
        if self.shuffle_options:
            return shuffled(questions, _stream(_OPTIONS, self.seed, number))
        return questions


def parse_mix(mix: str) -> list[tuple[str, Fraction | None]]:
    """Each set's name, and its weight if it has one."""
    try:
        terms = shlex.split(mix)
        matches = [(term, _WEIGHTED.fullmatch(term)) for term in terms if term]
        return [(m[2], Fraction(m[1])) if m else (term, None) for term, m in matches]
    except ValueError as error:
        raise UserError(f"{error}. {MIX_SYNTAX}") from None


def share_of(questions: Sequence[Question], share: float, seed: int) -> list[Question]:
    """Whole dialogues, and at least one. With one seed, a larger share holds every smaller one."""
    dialogues = _shuffled_dialogues(questions, _stream(_SHARE, seed))
    kept = set(dialogues[: max(1, round(share * len(dialogues)))])
    return [question for question in questions if question.dialogue in kept]


def _stream(use: int, *seed: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[use]))


def _shuffled_dialogues(questions: Sequence[Question], rng: np.random.Generator) -> list[Dialogue]:
    dialogues = list(dict.fromkeys(question.dialogue for question in questions))
    return [dialogues[n] for n in rng.permutation(len(dialogues))]


def _draw(portion: Portion, epoch: int, seed: list[int]) -> Iterator[Question]:
    """An epoch's stretch of an endless line of passes over the set, each in a fresh order."""
    if portion.is_whole:
        yield from portion.questions
        return
    size = len(portion.questions)
    start, stop = (math.floor(n * portion.per_epoch) for n in (epoch, epoch + 1))
    for lap in range(start // size, math.ceil(stop / size)):
        dialogues = _shuffled_dialogues(portion.questions, _stream(_DRAW, *seed, lap))
        rank = {dialogue: n for n, dialogue in enumerate(dialogues)}
        ordered = sorted(portion.questions, key=lambda question: rank[question.dialogue])
        # Each pass has its own copies, or a dialogue's repeats would all be packed into one row.
        copies = list(map(dataclasses.replace, dialogues))
        for question in ordered[max(0, start - lap * size) : stop - lap * size]:
            yield dataclasses.replace(question, dialogue=copies[rank[question.dialogue]])
