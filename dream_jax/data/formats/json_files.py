"""Reads JSON and JSON Lines: DREAM's layout, or rows with named fields."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dream_jax.data.formats.fields import plain
from dream_jax.data.formats.rows import Record, Rows
from dream_jax.errors import UserError

_NOT_SPACE = re.compile(r"\S")


class _Number(float):
    """Keeps its spelling, so that an option 12.50 does not become 12.5."""

    def __init__(self, spelling: str):
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {name!r} stands twice in one record")
    return fields


def _values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and its line. JSON has one, and JSON Lines has many."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_Number)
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
        case [_, list(), str() | int() | float() | None]:
            return True
    return False


def read_json(text: str, rows: Rows) -> Iterator[Record]:
    for line, value in _values(text, rows.file):
        if isinstance(value, list) and not _is_dream_entry(value):
            for number, entry in enumerate(value, start=1):
                yield from _records(entry, f"{rows.file}, record {number}", rows)
        else:
            yield from _records(value, f"{rows.file}, line {line}", rows)


def _records(entry: Any, where: str, rows: Rows) -> Iterator[Record]:
    if isinstance(entry, dict):
        yield from rows.records(entry, where)
    elif _is_dream_entry(entry):
        turns, questions, dialogue_id = entry
        if not questions:
            raise UserError(f"{where}: the dialogue has no questions. Add one, or remove it.")
        for number, question in enumerate(questions, start=1):
            place = f"{where} (dialogue {str(dialogue_id)[:40]}), question {number}"
            if not isinstance(question, dict):
                raise UserError(f"{place}: expected the fields 'question', 'choice' and 'answer'.")
            shared = {"dialogue": turns, "dialogue_id": dialogue_id}
            own = {k: v for k, v in question.items() if plain(k) not in ("dialogue", "dialogueid")}
            yield rows.record(own | shared, place)
    else:
        raise UserError(
            f"{where}: expected [turns, questions, id] as in DREAM, or the fields 'dialogue', "
            "'question', 'choice' and 'answer'."
        )
