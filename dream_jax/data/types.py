"""What goes into every system, and what comes out."""

import dataclasses
import hashlib
import json
import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dream_jax.data.cells import clean, option_with_text, parse_options, text_of
from dream_jax.data.speakers import Turn, parse_turns, target_speaker
from dream_jax.data.turns import dialogue_lines
from dream_jax.errors import UserError

# For each annotator, the letters of a question's types, by dialogue id and question index.
Annotations = list[dict[tuple[str, int], str]]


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
    taught: tuple[float, ...] | None = None  # Set for training, from a teacher and any label.

    @property
    def is_bare(self) -> bool:
        """It only carries a dialogue that has no questions, for the language-model loss."""
        return not self.options

    @property
    def targets(self) -> tuple[float, ...]:
        """Each option's share of the right answer. All are 0 if none is known."""
        return self.taught or tuple(float(n == self.label) for n in range(len(self.options)))

    @staticmethod
    def from_text(
        dialogue: str | Sequence[str] | None,
        question: str,
        options: Sequence[str],
        answer: str | int | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> "Question":
        """Reads each part as a file's is read. `answer` is an option's text, or its index."""
        turns = () if dialogue is None else parse_turns(dialogue_lines(dialogue, notes=set()))
        text = text_of(question, "question")
        texts, marks = parse_options(options)
        label = option_with_text(clean(answer), texts, marks) if isinstance(answer, str) else answer
        if answer is not None and label not in range(len(texts)):
            raise UserError(f"The answer {answer!r} must be an option's text, or its index from 0.")
        label = None if label is None else int(label)
        unnamed = Dialogue("", turns)  # It gets an id in the list that it joins.
        return Question(
            unnamed, 0, text, texts, label, target_speaker(text, turns), {**(extra or {})}
        )

    def __str__(self) -> str:
        return f"dialogue {self.dialogue.id}, question {self.index + 1}"


@dataclass(frozen=True, slots=True)
class Answer:
    """A scorer gives the first two fields, and `System.answer` adds the others."""

    scores: tuple[float, ...]  # One for each option.
    truncated: bool = False  # The system read only part of the dialogue.
    tie_order: tuple[int, ...] = ()
    probabilities: tuple[float, ...] | None = None  # None if the scores stand for none.
    evidence: tuple[float, ...] | None = None  # For each turn, if it was asked for.
    order_dependent: bool | None = None  # With rotations: whether they chose different options.

    @property
    def prediction(self) -> int:
        return choose(self.scores, self.tie_order or range(len(self.scores)))


def choose(scores: Sequence[float], tie_order: Sequence[int]) -> int:
    """Every system's answer: the option with the highest score, or of several the first in
    `tie_order`."""
    return min(leaders(scores), key=tie_order.index)


def leaders(scores: Sequence[float]) -> list[int]:
    """The options with the highest score, to within float32's rounding, which depends on where
    an option stands."""
    top = max(scores)
    noise = min(1e-5, 1e-3 * max(map(abs, scores)))  # Early in training, all may be tiny.
    return [n for n, x in enumerate(scores) if math.isclose(x, top, rel_tol=1e-6, abs_tol=noise)]


def tie_order(question: Question) -> tuple[int, ...]:
    """The options by a hash of their text, which favours no place, length or letter.

    Copies of one text are one answer, so the copy that the label names stands for them.
    """

    def lot(n: int) -> tuple[bytes, bool]:
        text = f"{question.text}\n{question.options[n]}".encode(errors="surrogatepass")
        return hashlib.sha256(text).digest(), n != question.label

    return tuple(sorted(range(len(question.options)), key=lot))


def accuracy(questions: Sequence[Question], answers: Sequence[Answer]) -> float:
    pairs = zip(questions, answers, strict=True)
    return sum(choose(a.scores, tie_order(q)) == q.label for q, a in pairs) / len(questions)


def without_dialogues(questions: Sequence[Question]) -> list[Question]:
    blanks = {each.dialogue: Dialogue(each.dialogue.id, ()) for each in questions}
    return [
        dataclasses.replace(each, dialogue=blanks[each.dialogue], target=None) for each in questions
    ]


def data_hash(questions: Sequence[Question]) -> str:
    """Names the content and its order, whatever the file's format or its speakers' capitals."""
    digest = hashlib.sha256()
    previous = None
    for question in questions:
        if question.dialogue is not previous:
            previous = question.dialogue
            turns = (str(Turn(string.capwords(t.speaker), t.text)) for t in previous.turns)
            digest.update(json.dumps([previous.id, *turns]).encode())
        digest.update(json.dumps([question.text, question.options, question.label]).encode())
    return digest.hexdigest()


def extra_hash(questions: Sequence[Question]) -> str:
    """Names the other columns, which only plug-ins read, and which `data_hash` leaves out."""
    digest = hashlib.sha256()
    for question in questions:
        digest.update(json.dumps(dict(question.extra), sort_keys=True, default=str).encode())
    return digest.hexdigest()
