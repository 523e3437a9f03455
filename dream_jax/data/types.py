"""What goes into every system, and what comes out."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Turn:
    speaker: str  # Empty when the turn has no label.
    text: str

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}".rstrip() if self.speaker else self.text


# Compared by identity, so that work on a dialogue is cached without hashing its text.
@dataclass(frozen=True, slots=True, eq=False)
class Dialogue:
    id: str
    turns: tuple[Turn, ...]


@dataclass(frozen=True, slots=True)
class Question:
    dialogue: Dialogue
    index: int  # Among the questions of its dialogue, from 0.
    text: str
    options: tuple[str, ...]
    label: int | None
    target: str | None  # The one speaker whom the question is about; None is everyone.
    # The file's other columns, for plug-ins to read.
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"dialogue {self.dialogue.id}, question {self.index + 1}"


@dataclass(frozen=True, slots=True)
class Answer:
    """One score per option. `truncated` says that the system read only part of the dialogue."""

    scores: tuple[float, ...]
    truncated: bool = False

    @property
    def prediction(self) -> int:
        """The index of the highest score. The first option wins a tie."""
        return self.scores.index(max(self.scores))


def accuracy(questions: Sequence[Question], answers: Sequence[Answer]) -> float:
    pairs = zip(questions, answers, strict=True)
    return sum(answer.prediction == question.label for question, answer in pairs) / len(questions)


def without_dialogues(questions: Sequence[Question]) -> list[Question]:
    blanks = {each.dialogue: Dialogue(each.dialogue.id, ()) for each in questions}
    return [
        dataclasses.replace(each, dialogue=blanks[each.dialogue], target=None) for each in questions
    ]


def data_hash(questions: Sequence[Question]) -> str:
    """Names the content and its order, whatever file format it came from."""
    digest = hashlib.sha256()
    previous = None
    for question in questions:
        if question.dialogue is not previous:
            previous = question.dialogue
            digest.update(json.dumps([previous.id, *map(str, previous.turns)]).encode())
        digest.update(json.dumps([question.text, question.options, question.label]).encode())
    return digest.hexdigest()


def extra_hash(questions: Sequence[Question]) -> str:
    """Names the other columns, which only plug-ins read, and which `data_hash` leaves out."""
    digest = hashlib.sha256()
    for question in questions:
        digest.update(json.dumps(dict(question.extra), sort_keys=True, default=str).encode())
    return digest.hexdigest()
