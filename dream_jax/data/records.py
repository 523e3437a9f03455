"""Turns what a file reader found into checked questions. Every format passes through here."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dream_jax.data.speakers import parse_turns, target_speaker
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError

FIELDS = ("dialogue_id", "dialogue", "question", "choice", "answer")
_OTHER_NAMES = {
    "article": "dialogue",
    "choices": "choice",
    "correct_answer": "answer",
    "dialog": "dialogue",
    "dialogueid": "dialogue_id",
    "example_id": "dialogue_id",
    "label": "answer",
    "options": "choice",
}

MAX_FILE_BYTES = 2**29
MAX_TURNS = 10_000
MAX_DIALOGUE_CHARACTERS = 1_000_000
MAX_OPTIONS = 26
MAX_FIELD_CHARACTERS = 2_000  # Of a question, an option or an id.

_WHOLE_NUMBER = re.compile(r"^(\d+)\.0$")  # How a spreadsheet may save the id 12.
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_CONTROL_CHARACTERS = (*range(0x20), *range(0x7F, 0xA0))  # A terminal would obey these.
_PLAIN_CHARACTERS = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\ufeff\u200b")
_PLAIN_CHARACTERS |= dict.fromkeys(_CONTROL_CHARACTERS, ord(" "))


@dataclass(frozen=True, slots=True)
class Record:
    """One question as its file has it, unchecked. `where` names it in messages."""

    where: str
    dialogue_id: Any
    dialogue: Any
    question: Any
    choice: Any
    answer: Any
    answer_is_letter: bool = False  # RACE's are, even where its options are letters too.
    first_index: int | None = 0  # What an index counts from. None if the file leaves it open.

    @classmethod
    def from_fields(cls, where: str, fields: Mapping[str, Any], **hints: Any) -> "Record":
        values: dict[str, Any] = {name: fields.get(name) for name in FIELDS}
        return cls(where, **values, **hints)


def field_names(names: Iterable[str]) -> list[str]:
    """Our names for a record's fields, whatever their case or spacing.

    Another usual name, such as `label`, counts only where ours is absent.
    """
    plain = ["_".join(clean(name).lower().replace("-", " ").split()) for name in names]
    return [name if _OTHER_NAMES.get(name, name) in plain else _OTHER_NAMES[name] for name in plain]


def clean(text: str) -> str:
    """Evens out what editors and keyboards vary: spaces, quotes and composed accents."""
    if not (text.isascii() and text.isprintable()):
        text.encode()  # Refuses half of a surrogate pair, which JSON can spell.
        text = unicodedata.normalize("NFC", _COLOUR_CODE.sub("", text).translate(_PLAIN_CHARACTERS))
    return " ".join(text.split())


def to_questions(records: Iterable[Record]) -> list[Question]:
    """Records with the same id and turns share a dialogue, wherever they stand in the file."""
    questions = []
    dialogues: dict[tuple[str, tuple[str, ...]], Dialogue] = {}
    asked: Counter[str] = Counter()
    previous = None
    for record in records:
        try:
            if (record.dialogue_id, record.dialogue) != previous:
                previous = record.dialogue_id, record.dialogue
                key = name, lines = _id(record.dialogue_id), _lines(record.dialogue)
                if key not in dialogues:
                    dialogues[key] = Dialogue(name or str(len(dialogues) + 1), parse_turns(lines))
                dialogue = dialogues[key]
            text, options = _text(record.question, "question"), _options(record.choice)
            label = _label(record, options)
        except UserError as error:
            raise UserError(f"{record.where}: {error}") from None
        except UnicodeEncodeError:
            raise UserError(f"{record.where}: the text holds a broken Unicode escape.") from None
        target = target_speaker(text, dialogue.turns)
        questions.append(Question(dialogue, asked[dialogue.id], text, options, label, target))
        asked[dialogue.id] += 1
    return questions


def _is_blank(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # How pandas writes a missing value.
    return value is None or (isinstance(value, str) and not value.strip())


def _id(value: Any) -> str:
    return "" if _is_blank(value) else _WHOLE_NUMBER.sub(r"\1", _text(value, "dialogue_id"))


def _text(value: Any, name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise UserError(f"'{name}' must be text, not {type(value).__name__}.")
    text = "" if _is_blank(value) else clean(str(value))
    if not text:
        raise UserError(f"'{name}' is missing or empty.")
    if len(text) > MAX_FIELD_CHARACTERS:
        raise UserError(f"'{name}' is over the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    return text


def _lines(dialogue: Any) -> tuple[str, ...]:
    if dialogue is None:
        raise UserError("'dialogue' is missing.")
    lines = dialogue.splitlines() if isinstance(dialogue, str) else dialogue
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise UserError("'dialogue' must be a list of turns, or a text with one turn on each line.")
    if sum(map(len, lines)) > MAX_DIALOGUE_CHARACTERS:
        raise UserError(f"'dialogue' is over the limit of {MAX_DIALOGUE_CHARACTERS:,} characters.")
    cleaned = tuple(filter(None, map(clean, lines)))
    if not cleaned:
        raise UserError("'dialogue' is empty.")
    if len(cleaned) > MAX_TURNS:
        raise UserError(f"'dialogue' is over the limit of {MAX_TURNS:,} turns.")
    return cleaned


def _options(choice: Any) -> tuple[str, ...]:
    if not isinstance(choice, list | tuple) or not 2 <= len(choice) <= MAX_OPTIONS:
        raise UserError(f"'choice' must be a list of 2 to {MAX_OPTIONS} options.")
    return tuple(_text(option, f"choice {n}") for n, option in enumerate(choice, start=1))


def _label(record: Record, options: tuple[str, ...]) -> int | None:
    """An option's text wins; then come a letter, and an index."""
    if _is_blank(record.answer):
        return None
    text = _text(record.answer, "answer")
    letters = list(string.ascii_uppercase[: len(options)])
    if record.answer_is_letter and text in letters:
        return letters.index(text)
    if text in options:
        return options.index(text)
    alike = [n for n, option in enumerate(options) if _loosely(option) == _loosely(text)]
    if len(alike) == 1:
        return alike[0]
    if not alike and (letter := text.strip("().").upper()) in letters:
        return letters.index(letter)
    first = record.first_index or 0
    indices = [str(first + n) for n in range(len(options))]
    if not alike and (index := text.removesuffix(".0")) in indices:
        if record.first_index is None:
            raise UserError(
                f"'answer' is {text}, and nothing in the file shows whether that counts from 0 "
                "or from 1. Give the option's text or its letter."
            )
        return indices.index(index)
    raise UserError(
        f"'answer' is {text[:60]!r}, which names no one option. Give an option's exact text, "
        f"a letter from A to {letters[-1]}, or an index from {indices[0]} to {indices[-1]}."
    )


def _loosely(text: str) -> str:
    return text.casefold().removesuffix(".0").removesuffix(".")
