"""Reads another tool's answers, so that they can stand beside those of our own systems."""

import csv
import io
import math
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from dream_jax.data.formats import json_files
from dream_jax.data.types import Answer, Question, leaders
from dream_jax.errors import UserError
from dream_jax.storage import files

_FIELDS = "dialogue_id, question_index, and scores or prediction"
_LEAST_SHARE = 1e-12  # Stands for a probability of zero, which has no logarithm.


class _Row(NamedTuple):
    where: str
    fields: dict[str, Any]
    question: Question


def read_answers(
    source: files.PathLike, questions: Sequence[Question]
) -> tuple[list[Answer], bool]:
    """An answer to each question, and whether their scores are logits."""
    rows = _matched(files.as_path(source), questions)
    if not any("scores" in row.fields for row in rows):
        pairs = zip(questions, _choices(rows), strict=True)
        return [
            Answer(tuple(float(n == c) for n in range(len(q.options)))) for q, c in pairs
        ], False
    scores = list(map(_scores, rows))
    if all("prediction" in row.fields for row in rows):  # They would expose a loss, for one.
        for row, own, choice in zip(rows, scores, _choices(rows), strict=True):
            if choice not in leaders(own):
                raise UserError(f"{row.where}: the prediction does not have the highest score.")
    if all(0 <= x <= 1 for own in scores for x in own):
        shares = ([x / (sum(own) or 1) for x in own] for own in scores)
        scores = [[math.log(max(x, _LEAST_SHARE)) for x in own] for own in shares]
    return [Answer(tuple(own)) for own in scores], True


def _records(path: epath.Path) -> Iterator[tuple[str, Any]]:
    if not path.exists() or path.is_dir():
        raise UserError(f"There is no file {path}. Name a JSONL or CSV file with {_FIELDS}.")
    text = files.read_text(path).strip()
    if text.startswith(("[", "{")):
        for line, value in json_files.values(text, str(path)):
            if isinstance(value, list):
                yield from ((f"record {n}", each) for n, each in enumerate(value, 1))
            else:
                yield f"line {line}", value
        return
    separator = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.DictReader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for record in table:
            if any(record.get(None, ())):
                raise UserError(
                    f"{path}, line {table.line_num}, has more cells than the header. Put quotes "
                    "around a list of scores."
                )
            yield f"line {table.line_num}", {k: v for k, v in record.items() if k}
    except csv.Error as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def _text(value: Any) -> str:
    """A spreadsheet may save 12 as 12.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


def _matched(path: epath.Path, questions: Sequence[Question]) -> list[_Row]:
    """The file's row for each question, whatever their order."""
    wanted = {(each.dialogue.id, str(each.index)): each for each in questions}
    found: dict[tuple[str, str], _Row] = {}
    for place, record in _records(path):
        where, cells = f"{path}, {place}", record.items() if isinstance(record, dict) else ()
        fields = {k.strip().lower(): v for k, v in cells if v is not None and v != ""}
        if cells and not fields:
            continue
        if not fields.keys() >= {"dialogue_id", "question_index"}:
            raise UserError(f"{where}: each row needs {_FIELDS}.")
        key = _text(fields["dialogue_id"]), _text(fields["question_index"])
        if key not in wanted:
            raise UserError(
                f"{where}: the data has no {_named(key)}. Check --data and --split, and that "
                "question_index counts from 0 within each dialogue."
            )
        if key in found:
            raise UserError(f"{where}: {_named(key)} stands twice, first at {found[key].where}.")
        found[key] = _Row(where, fields, wanted[key])
    if missing := [_named(key) for key in wanted if key not in found]:
        raise UserError(
            f"{path} lacks {len(missing):,} of the {len(wanted):,} questions: "
            f"{'; '.join(missing[:5])}{'; and more' * (len(missing) > 5)}."
        )
    return [found[key] for key in wanted]


def _named(key: tuple[str, str]) -> str:
    return f"dialogue_id {key[0][:60]}, question_index {key[1][:20]}"


def _scores(row: _Row) -> list[float]:
    """In a table they are one cell, such as `[0.1, 0.9]` or `0.1 0.9`."""
    written, count = row.fields.get("scores", ""), len(row.question.options)
    try:
        scores = list(map(float, re.findall(r"[^\s,;\[\]()'\"]+", str(written))))
    except ValueError:
        scores = []
    if len(scores) != count or not all(map(math.isfinite, scores)):
        raise UserError(
            f"{row.where}: scores must be {count} finite numbers, one for each option, and not "
            f"{str(written)[:80]!r}."
        )
    return scores


def _choices(rows: Sequence[_Row]) -> list[int]:
    """The whole file has one form: indices, letters or the options' text."""
    readings = list(zip(*map(_readings, rows), strict=True))
    fitting = {reading for reading in readings if None not in reading}
    if len(fitting) > 1:
        raise UserError(
            f"{rows[0].where}: the predictions could be the options' text or their places. Write "
            "them as JSON numbers, or give scores."
        )
    if not fitting:
        row = rows[min(readings, key=lambda reading: reading.count(None)).index(None)]
        raise UserError(
            f"{row.where}: the prediction {str(row.fields.get('prediction', ''))[:80]!r} is none "
            f"of the {len(row.question.options)} options. Give every row an index from 0, or "
            "every row a letter, or every row an option's text."
        )
    return list(fitting.pop())


def _readings(row: _Row) -> list[int | None]:
    written, options = row.fields.get("prediction", ""), row.question.options
    places = range(len(options))
    forms = (
        list(map(str, places)),
        [string.ascii_lowercase[n] for n in places],
        [_text(option).lower() for option in options] if isinstance(written, str) else [],
    )
    text = _text(written).lower()
    return [form.index(text) if text in form else None for form in forms]
