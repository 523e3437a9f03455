"""Reads JSON and JSON Lines: DREAM's layout, or rows with named fields."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dream_jax.data.cells import Number, Row
from dream_jax.errors import UserError

_NOT_SPACE = re.compile(r"\S")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {name!r} stands twice in one record")
    return fields


def values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and its line. JSON has one, and JSON Lines has many."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=Number)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise UserError(f"{name} is nested far deeper than any layout needs.") from None
        except json.JSONDecodeError as error:
            raise UserError(
                f"{name}, line {error.lineno}, is not JSON at {text[error.pos :][:20]!r}: "
                f"{error.msg}. JSON allows no comments, code fences or trailing commas."
            ) from None
        except ValueError as error:
            raise UserError(f"{name}, from line {line} on: {error}.") from None
        yield line, value


def _is_dream_entry(value: Any) -> bool:
    is_triple = isinstance(value, list) and len(value) == 3
    return is_triple and isinstance(value[1], list) and not isinstance(value[2], list | dict)


def rows(text: str, name: str) -> Iterator[Row]:
    for line, value in values(text, name):
        if isinstance(value, list) and not _is_dream_entry(value):
            yield from (_row(each, f"{name}, record {n}") for n, each in enumerate(value, start=1))
        else:
            yield _row(value, f"{name}, line {line}")


def _row(entry: Any, where: str) -> Row:
    if isinstance(entry, dict):
        return where, entry
    if not _is_dream_entry(entry):
        raise UserError(
            f"{where}: expected [turns, questions, id] as in DREAM, or the fields 'dialogue', "
            "'question', 'choice' and 'answer'."
        )
    row = dict(zip(("dialogue", "questions", "dialogue_id"), entry, strict=True))
    if not entry[1]:
        del row["questions"]
    return f"{where} (dialogue {str(entry[2])[:40]})", row
