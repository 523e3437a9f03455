"""Reads another tool's answers, and checks that they are answers to these questions."""

import contextlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath

from dream_jax.data import answers, cells, folders, sources
from dream_jax.data.cells import Row
from dream_jax.data.fields import Reading
from dream_jax.data.formats import json_files, tables
from dream_jax.data.rows import NO_QUESTION
from dream_jax.data.types import Answer, Question, leaders, tie_order
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files

_PREDICTIONS = ("prediction", "pred", "predicted", "response", "output")
_LABELS = ("label", "answer", "gold", "target", "goldlabel", "correctanswer", "answerkey")
_SCALE = ("logits", "temperature")  # What metrics.json says of how to read our own scores.
_CHECK = "Check --data and --split"
_LEAST_SHARE = 1e-12  # Stands for a probability of zero, which has no logarithm.


def read_answers(
    source: files.PathLike, questions: Sequence[Question], split: str | None = None
) -> tuple[list[Answer], dict[str, Any]]:
    """An answer to each question. Beside them, whether they are `logits`, and which are `blank`."""
    name, reading = sources.split_options(source)
    if not (path := files.as_path(name)).exists() or path.is_dir() or path.suffix == ".gz":
        raise UserError(f"Cannot read {path}. Name a file of scores or predictions, unpacked.")
    rows = _matched(_rows(path, len(questions)), questions, path)
    pairs = list(zip(rows, questions, strict=True))
    forms = [reading.answers] if reading.answers else ["text", "letter", "index0"]
    choices = answers.decide([_written(*each, "prediction") for each in pairs], forms, set())
    _check_against_data(pairs, choices, split)
    has_scores = any("scores" in fields for _, fields in rows)
    scores = [_scores(*pair, n, has_scores) for pair, n in zip(pairs, choices, strict=True)]
    if not any(scores):
        raise UserError(f"{path} has no answers. Name their column 'scores' or 'prediction'.")
    about = {"logits": has_scores, "blank": [n for n, own in enumerate(scores) if not own]}
    metrics = {}
    with contextlib.suppress(UserError):
        metrics = Predictions.read(path.parent).metrics if path.stem == "predictions" else {}
    if metrics or "tieorder" in rows[0][1]:  # One of ours, whose scores may be a rule's.
        about |= {"logits": False} | {k: metrics[k] for k in _SCALE if k in metrics}
    elif has_scores:
        scores = _as_logits(scores)
    return list(map(_answer, questions, scores, choices)), about


def _answer(question: Question, scores: list[float], choice: int | None) -> Answer:
    order = tie_order(question)
    if scores and len(leaders(scores)) > 1:  # The tool's own choice settles a tie.
        order = tuple(sorted(order, key=lambda n: n != choice))
    return Answer(tuple(scores) or (0.0,) * len(order), tie_order=order)


def _field_of(column: str) -> str:
    known = (*_PREDICTIONS, "scores", "answer", "id", "dialogueid", "questionindex")
    return cells.plain(column) if cells.plain(column) in known else ""


def _rows(path: epath.Path, count: int) -> list[Row]:
    """Their cells have plain names, and none is blank."""
    if (column := _column(path, count)) is not None:
        rows = [(f"{path}, answer {n}", fields) for n, fields in enumerate(column, start=1)]
    else:
        rows = [(at, cells.by_plain_name(row)) for at, row in sources.read_rows(path, _field_of)]
    if all("filteredresps" in fields for _, fields in rows):
        rows.sort(key=lambda row: str(row[1].get("docid")).zfill(20))
        rows = [(where, _from_harness(where, fields)) for where, fields in rows]
    for _, fields in rows:
        if named := [name for name in _PREDICTIONS if name in fields]:
            fields["prediction"] = fields[named[0]]
        elif fields.keys() - {"", "id", "dialogueid", "questionindex"} == {"answer"}:
            fields["prediction"] = fields.pop("answer")
    return [(at, {k: v for k, v in row.items() if not cells.is_blank(v)}) for at, row in rows]


def _column(path: epath.Path, count: int) -> list[dict[str, Any]] | None:
    """The rows of a text that has nothing but answers, in which a blank line is a blank answer."""
    cells.check_size(str(path), files.size(path), cells.MAX_FILE_BYTES, "bytes")
    is_text = path.suffix.lower() not in (".xlsx", ".parquet")
    if not is_text or re.match(r"\s*+\[?\s*+\{", text := files.read_text(path)):
        return None
    if text.lstrip().startswith("["):
        values = [value for _, value in json_files.values(text, str(path))]
        values = values[0] if len(values) == 1 else values
        return [{"scores" if isinstance(x, list) else "prediction": x} for x in values]
    lines = [re.sub(r'^"|"$|"(")', r"\1", line.strip()) for line in text.splitlines()]
    headings = (re.split('"?[,;\t|]"?', line) for line in lines[: tables.MAX_TITLE_ROWS])
    if any(len(each) > 1 and tables.field_count(each, _field_of) for each in headings):
        return None
    heading = _field_of(lines.pop(0)) if lines and _field_of(lines[0]) else "prediction"
    while len(lines) > count and not lines[-1]:
        lines.pop()
    return [{heading: line} for line in lines]


def _from_harness(where: str, sample: dict[str, Any]) -> dict[str, Any]:
    """A line that lm-evaluation-harness writes with --log_samples, as a row of ours."""
    try:
        fields, results = cells.by_plain_name(sample["doc"]), sample["filteredresps"]
        fields["verdict"] = sample.get("acc", sample.get("exactmatch"))
        if isinstance(results[0], str):  # It generated text, in which a filter may find nothing.
            return fields | {"prediction": results[0].replace("[invalid]", "")}
        # A request with no prompt is for mutual information, and is no option.
        count = sum(bool(request["arg_0"]) for request in sample["arguments"].values())
        scores = [float(total) for total, _ in results[:count]]
        return fields | {"scores": scores, "prediction": scores.index(max(scores))}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError(f"{where} is not from a multiple-choice task of the harness.") from None


def _keys(ids: Iterable[Any]) -> list[tuple[str, str]]:
    """Each id, with its place among those that are the same."""
    places: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [(name, str(next(places[name]))) for name in map(cells.id_of, ids)]


def _matched(rows: list[Row], questions: Sequence[Question], path: epath.Path) -> list[Row]:
    """The row for each question: by dialogue_id, by an id that the data has too, or in order."""
    columns = dict.fromkeys(column for _, fields in rows for column in fields)
    ids = [column for column in columns if not column or column.endswith(("id", "idx", "index"))]
    given = {column: _keys(fields.get(column) for _, fields in rows) for column in ids}
    extras = [cells.by_plain_name(each.extra) for each in questions]
    if "dialogueid" in columns:
        pairs = zip(given["dialogueid"], rows, strict=True)
        keys = [(name, cells.id_of(row.get("questionindex", n))) for (name, n), (_, row) in pairs]
        wanted = [(each.dialogue.id, str(each.index)) for each in questions]
        by_id = _keys(each.get("id") for each in extras)
        if by_id != wanted and set(by_id) == set(keys) and "tieorder" not in columns:
            raise UserError(
                f"{path}: dialogue_id seems to mean the data's 'id' column, which is not what "
                "names a dialogue. If it does, rename it 'id'. If not, remove the data's."
            )
        return _by_key(rows, keys, wanted, "dialogue_id", path)
    for column in ids:
        if all(column in each for each in extras):
            return _by_key(rows, given[column], _keys(x[column] for x in extras), column, path)
    if len(rows) != len(questions):
        raise UserError(
            f"{path} has {len(rows):,} answers for {len(questions):,} questions. {_CHECK}. Give "
            "each one, in the data's order or with a dialogue_id and a question_index."
        )
    counting = [_keys(range(first, first + len(rows))) for first in (0, 1)]
    unknown = [column for column in ids if given[column] not in counting]
    if unknown and columns.keys().isdisjoint({"question", "verdict"}):  # Those show the order.
        raise UserError(
            f"{path}: the data has no column '{unknown[0]}' to match the rows by. Give them a "
            "dialogue_id and a question_index or, if they are in the data's order, remove it."
        )
    return rows


def _by_key(rows: list[Row], keys: list, wanted: list, column: str, path: epath.Path) -> list[Row]:
    named = f"{column} {{0[0]:.60}}, question_index {{0[1]:.9}}".format
    found: dict[tuple[str, str], Any] = dict.fromkeys(wanted)
    for key, (where, fields) in zip(keys, rows, strict=True):
        if key not in found:
            raise UserError(
                f"{where}: the data has no {named(key)}. {_CHECK}, and that question_index counts "
                "from 0 within each dialogue."
            )
        if found[key]:
            raise UserError(f"{where}: {named(key)} stands twice, first at {found[key][0]}.")
        found[key] = where, fields
    if missing := [named(key) for key, row in found.items() if not row]:
        count = f"{len(missing):,} of the {len(wanted):,} questions"
        raise UserError(f"{path} lacks {count}: {cells.listed(missing, most=5)}.")
    return list(found.values())


def _written(row: Row, question: Question, column: str) -> answers.Written:
    where, fields = row
    expected = "" if isinstance(value := fields.get(column), str) else "index0"
    return answers.Written(where, value, question.options, expected=expected)


def _check_against_data(
    pairs: list[tuple[Row, Question]], choices: list[int | None], split: str | None
) -> None:
    """Whatever else the file says must be true of these questions."""
    # For each column of labels, the forms in which it has agreed with the data so far.
    forms = {column: set(answers.FORMS) for column in _LABELS}
    for ((where, fields), question), choice in zip(pairs, choices, strict=True):
        for column, value in fields.items():
            if question.label is not None and column in forms and "verdict" not in fields:
                labels = answers.read_one(_written((where, fields), question, column)).labels
                forms[column] &= {form for form, n in labels.items() if n == question.label}
                agrees = bool(forms[column])
            elif question.label is not None and column == "verdict" and value in (0, 1):
                agrees = value == (choice == question.label)
            elif column == "split":
                agrees = not split or folders.splits_in(str(value)) in ([], [split])
            else:
                agrees = _tells_of(question, column, value)
            if not agrees:
                raise UserError(
                    f"{where}: its '{column}' does not fit {question} of the data. {_CHECK}. The "
                    "tool's own answers belong in 'prediction', with no text around them."
                )


def _tells_of(question: Question, column: str, value: Any) -> bool:
    def letters(text: str) -> str:
        return re.sub(r"[\W_]+", "", cells.clean(text).casefold())

    field, turns = Reading().field_of(column), question.dialogue.turns
    if field == "dialogue" and column != "text" and turns:  # That one may be the tool's own.
        said = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return letters(turns[-1].text)[-20:] in letters(said)
    if field == "question" and isinstance(value, str) and question.text != NO_QUESTION:
        return letters(question.text) in letters(value)  # A prompt may add to it.
    if field == "choice":
        with contextlib.suppress(UserError):  # It may be one option alone.
            options, _ = cells.parse_options(value)
            return list(map(letters, options)) == list(map(letters, question.options))
    return True


def _scores(row: Row, question: Question, choice: int | None, has_scores: bool) -> list[float]:
    """In a table they are one cell, such as `[0.1, 0.9]` or `0.1 0.9`. A blank answer has none."""
    where, fields = row
    written, count = fields.get("scores", ""), len(question.options)
    if choice is None and (written == "" or "tieorder" in fields):  # We write zeros for a blank.
        return []
    if not has_scores:
        return [float(n == choice) for n in range(count)]
    try:
        scores = list(map(float, re.findall(r"[^\s,;\[\]()'\"]+", str(written))))
    except ValueError:
        scores = []
    if len(scores) != count or any(map(math.isnan, scores)) or math.isinf(max(scores)):
        raise UserError(
            f"{where}: scores must be {count} numbers, one for each option, of which the highest "
            f"is finite, and not {str(written)[:80]!r}."
        )
    if choice not in (None, *leaders(scores)):  # That would expose a loss, for one.
        raise UserError(f"{where}: the prediction does not have the highest score.")
    return scores


def _as_logits(scores: list[list[float]]) -> list[list[float]]:
    if all(0 <= x <= 1 for own in scores for x in own):
        shares = ([x / (sum(own) or 1) for x in own] for own in scores)
        return [[math.log(max(x, _LEAST_SHARE)) for x in own] for own in shares]
    floors = (min(filter(math.isfinite, own), default=0) + math.log(_LEAST_SHARE) for own in scores)
    return [[max(x, floor) for x in own] for own, floor in zip(scores, floors, strict=True)]
