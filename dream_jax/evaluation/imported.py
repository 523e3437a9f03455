"""Reads another tool's answers, so that they can stand beside those of our own systems."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dream_jax.data import answers, cells, sources
from dream_jax.data.cells import Row
from dream_jax.data.types import Answer, Question, leaders
from dream_jax.errors import UserError
from dream_jax.storage import files

_FIELDS = "dialogue_id, question_index, and scores or prediction"
_LEAST_SHARE = 1e-12  # Stands for a probability of zero, which has no logarithm.


def read_answers(
    source: files.PathLike, questions: Sequence[Question]
) -> tuple[list[Answer], bool]:
    """An answer to each question, and whether their scores are logits."""
    name, reading = sources.split_options(source)
    rows = _matched(name, questions)
    pairs = list(zip(rows, questions, strict=True))
    written = [_written(row, question) for row, question in pairs]
    choices = answers.decide(written, reading.answers, notes=set())
    if not any("scores" in fields for _, fields in rows):
        if None in choices:
            raise UserError(f"{rows[choices.index(None)][0]}: the prediction is missing.")
        chosen = (replace(q, label=n) for q, n in zip(questions, choices, strict=True))
        return [Answer(each.targets) for each in chosen], False
    scores = [_scores(row, question) for row, question in pairs]
    for (where, _), own, choice in zip(rows, scores, choices, strict=True):
        if choice not in (None, *leaders(own)):  # That would expose a loss, for one.
            raise UserError(f"{where}: the prediction does not have the highest score.")
    if all(0 <= x <= 1 for own in scores for x in own):
        shares = ([x / (sum(own) or 1) for x in own] for own in scores)
        scores = [[math.log(max(x, _LEAST_SHARE)) for x in own] for own in shares]
    return [Answer(tuple(own)) for own in scores], True


def _field_of(column: str) -> str:
    name = cells.plain(column)
    return name if name in ("dialogueid", "questionindex", "scores", "prediction") else ""


def _matched(name: str, questions: Sequence[Question]) -> list[Row]:
    """The file's row for each question, whatever their order."""
    if not (path := files.as_path(name)).exists() or path.is_dir():
        raise UserError(f"There is no file {path}. Name a JSONL or CSV file with {_FIELDS}.")
    wanted = dict.fromkeys(_named(each.dialogue.id, each.index) for each in questions)
    found: dict[str, Row] = {}
    for where, row in sources.read_rows(path, _field_of):
        fields = {cells.plain(k): value for k, value in row.items() if not cells.is_blank(value)}
        with cells.located(where):
            if not fields.keys() >= {"dialogueid", "questionindex"}:
                raise UserError(f"each row needs {_FIELDS}.")
            if (key := _named(fields["dialogueid"], fields["questionindex"])) not in wanted:
                raise UserError(
                    f"the data has no {key[:100]}. Check --data and --split, and that "
                    "question_index counts from 0 within each dialogue."
                )
            if key in found:
                raise UserError(f"{key} stands twice, first at {found[key][0]}.")
        found[key] = where, fields
    if missing := [key for key in wanted if key not in found]:
        count = f"{len(missing):,} of the {len(wanted):,} questions"
        raise UserError(f"{path} lacks {count}: {cells.listed(missing, most=5)}.")
    return [found[key] for key in wanted]


def _named(dialogue: Any, index: Any) -> str:
    return f"dialogue_id {cells.id_of(dialogue)}, question_index {cells.id_of(index)}"


def _written(row: Row, question: Question) -> answers.Written:
    where, fields = row
    value = fields.get("prediction")
    expected = "" if isinstance(value, str) else "index0"
    return answers.Written(where, value, question.options, expected=expected, counts_from_0=True)


def _scores(row: Row, question: Question) -> list[float]:
    """In a table they are one cell, such as `[0.1, 0.9]` or `0.1 0.9`."""
    where, fields = row
    written, count = fields.get("scores", ""), len(question.options)
    try:
        scores = list(map(float, re.findall(r"[^\s,;\[\]()'\"]+", str(written))))
    except ValueError:
        scores = []
    if len(scores) != count or not all(map(math.isfinite, scores)):
        raise UserError(
            f"{where}: scores must be {count} finite numbers, one for each option, and not "
            f"{str(written)[:80]!r}."
        )
    return scores
