"""Reads JSON and JSON Lines in DREAM's layout, RACE's, or with one question per row."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dream_jax.data.records import Record, field_names
from dream_jax.errors import UserError

_NOT_SPACE = re.compile(r"\S")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = _cached_names(tuple(key for key, _ in pairs))
    return {name: value for name, (_, value) in zip(names, pairs, strict=True)}


@functools.lru_cache  # Nearly all the records of a file have the same keys.
def _cached_names(keys: tuple[str, ...]) -> list[str]:
    names = field_names(keys)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the field '{repeated[0]}' stands twice in one record")
    return names


def _values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and its line. JSON has one, and JSON Lines has many."""
    # Numbers keep their spelling, so that an option 12.50 does not become 12.5.
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=str)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise UserError(
                f"{name}: the JSON is nested far deeper than any layout needs."
            ) from None
        except json.JSONDecodeError as error:
            raise UserError(
                f"{name}, line {error.lineno}, is not JSON at {text[error.pos :][:20]!r}: "
                f"{error.msg}. JSON allows no comments, code fences or trailing commas."
            ) from None
        except ValueError as error:
            raise UserError(f"{name}, from line {line} on: {error}.") from None
        yield line, value


def _is_dream_entry(value: Any) -> bool:
    match value:
        case [_, list(), str() | int() | None]:
            return True
    return False


def read_json(text: str, name: str) -> Iterator[Record]:
    for line, value in _values(text, name):
        if isinstance(value, list) and not _is_dream_entry(value):
            for number, entry in enumerate(value, start=1):
                yield from entry_records(entry, f"{name}, record {number}")
        else:
            yield from entry_records(value, f"{name}, line {line}")


def entry_records(entry: Any, where: str) -> Iterator[Record]:
    if isinstance(entry, dict) and "questions" in entry:
        yield from _race_records(entry, where)
    elif isinstance(entry, dict):
        yield Record.from_fields(where, entry)
    elif _is_dream_entry(entry):
        turns, questions, dialogue_id = entry
        if not questions:
            raise UserError(f"{where}: the dialogue has no questions. Add one, or remove it.")
        for number, question in enumerate(questions, start=1):
            place = f"{where} (dialogue {str(dialogue_id)[:40]}), question {number}"
            if not isinstance(question, dict):
                raise UserError(f"{place}: expected the fields 'question', 'choice' and 'answer'.")
            fields = question | {"dialogue": turns, "dialogue_id": dialogue_id}
            yield Record.from_fields(place, fields)
    else:
        raise UserError(
            f"{where}: expected [turns, questions, id] as in DREAM, or the fields 'dialogue', "
            "'question', 'choice' and 'answer'."
        )


def _race_records(entry: dict[str, Any], where: str) -> Iterator[Record]:
    questions = entry["questions"]
    if not isinstance(questions, list):
        raise UserError(f"{where}: 'questions' must be a list.")
    options: Any = entry.get("choice")
    answers = entry.get("answers") or [None] * len(questions)
    for name, values in (("options", options), ("answers", answers)):
        if not isinstance(values, list) or len(values) != len(questions):
            raise UserError(f"{where}: '{name}' must be a list with one entry for each question.")
    for n, question in enumerate(questions):
        fields = {"dialogue_id": entry.get("id"), "dialogue": entry.get("dialogue")}
        fields |= {"question": question, "choice": options[n], "answer": answers[n]}
        yield Record.from_fields(f"{where}, question {n + 1}", fields, answer_is_letter=True)
