"""Reads JSON and JSON Lines in DREAM's layout, RACE's, or with one question per row."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dream_jax.data.records import Record, field_names
from dream_jax.errors import UserError


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = _cached_names(tuple(key for key, _ in pairs))
    return {name: value for name, (_, value) in zip(names, pairs, strict=True)}


@functools.lru_cache  # Nearly all the records of a file have the same keys.
def _cached_names(keys: tuple[str, ...]) -> list[str]:
    names = field_names(keys)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the field '{repeated[0]}' stands twice in one record")
    return names


def _parse(text: str, where: str) -> Any:
    try:
        # Numbers keep their spelling, so that an option 12.50 does not become 12.5.
        return json.loads(text, object_pairs_hook=_object, parse_float=str)
    except RecursionError:
        raise UserError(f"{where}: the JSON is nested far deeper than any layout needs.") from None
    except ValueError as error:
        hint = " For one record on each line, name the file .jsonl." * ("Extra data" in str(error))
        raise UserError(f"{where} cannot be read as JSON: {error}.{hint}") from None


def read_json(text: str, name: str) -> Iterator[Record]:
    content = _parse(text, name)
    for number, entry in enumerate(content if isinstance(content, list) else [content], start=1):
        yield from entry_records(entry, f"{name}, record {number}")


def read_json_lines(text: str, name: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            where = f"{name}, line {number}"
            yield from entry_records(_parse(line, where), where)


def entry_records(entry: Any, where: str) -> Iterator[Record]:
    if isinstance(entry, dict) and "questions" in entry:
        yield from _race_records(entry, where)
    elif isinstance(entry, dict):
        yield Record.from_fields(where, entry)
    elif isinstance(entry, list) and len(entry) == 3 and isinstance(entry[1], list):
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
