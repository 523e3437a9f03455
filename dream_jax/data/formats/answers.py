"""Decides how a file writes its answers, from all its rows together.

One row cannot tell: the answer 2 beside the options 2, 4 and 3 is the first by its text, the
second by an index from 1, and the third by an index from 0.
"""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from dream_jax.data.formats.cells import clean, text_of, unpack_list
from dream_jax.data.formats.rows import Record, split_mark
from dream_jax.data.reading import ANSWER_FORMS
from dream_jax.errors import UserError

_DESCRIBED = {
    "text": "the options' text",
    "letter": "letters",
    "index0": "indices from 0",
    "index1": "indices from 1",
}


class Written(NamedTuple):
    """One row's answer, and the option that it names in each form that it could be in."""

    record: Record
    text: str
    labels: dict[str, int]


def written(record: Record, options: Sequence[str]) -> Written:
    answer = record.answer
    if isinstance(answer, str) and clean(answer) not in options:
        answer = unpack_list(answer, "answer")
    if isinstance(answer, list) and len(answer) > 1:
        raise UserError(f"it has {len(answer)} right answers. Keep one, or remove the question.")
    text = text_of(answer[0] if isinstance(answer, list) and answer else answer, "answer")
    labels = {form: n for form, n in _as_a_place(text).items() if 0 <= n < len(options)}
    if record.marks:  # These stand in for the alphabet. Some rows of ARC use 1 to 4.
        labels.pop("letter", None)
        if (mark := text.upper().removesuffix(".0").strip("().")) in record.marks:
            labels["letter"] = record.marks.index(mark)
    if text in options:
        labels["text"] = options.index(text)
    elif (loose := list(map(_loosely, options))).count(_loosely(text)) == 1:
        labels["text"] = loose.index(_loosely(text))
    else:  # "B) six" must name one option twice over.
        (mark, rest), marks = split_mark(text), record.marks or string.ascii_uppercase
        if (mark, _loosely(rest)) in zip(marks, loose, strict=False):
            labels["text"] = marks.index(mark)
    return Written(record, text, labels)


def _loosely(text: str) -> str:
    return text.casefold().removesuffix(".0").removesuffix(".")


@functools.lru_cache
def _as_a_place(text: str) -> dict[str, int]:
    text = unicodedata.normalize("NFKC", text)  # East Asian keyboards type full-width marks.
    mark = text.upper().removeprefix("OPTION ").lstrip("(").rstrip(").")
    if len(mark) == 1 and mark in string.ascii_uppercase:
        return {"letter": string.ascii_uppercase.index(mark)}
    match = re.fullmatch(r"([0-9]{1,2})(?:\.0+)?", mark)
    return {"index0": int(match[1]), "index1": int(match[1]) - 1} if match else {}


def decide(rows: Sequence[Written], given: str, notes: set[str]) -> list[int | None]:
    """Each row's label. `given` is the form, if the user has named it."""
    if rows and all(row.text in ("-1", "-1.0") and not row.labels for row in rows):
        notes.add("every answer is -1, so none is known")  # As in the test splits on the hub.
        return [None] * len(rows)
    forms = [given] if given else ANSWER_FORMS
    if fitting := [form for form in forms if all(form in row.labels for row in rows)]:
        form = _the_only_reading(rows, fitting)
        if form not in ("text", given):
            notes.add(f"the answers are read as {_DESCRIBED[form]}")
        return [row.labels[form] for row in rows]
    files = [list(group) for _, group in itertools.groupby(rows, lambda row: row.record.file)]
    if len(files) > 1:  # A folder's files may differ.
        return [label for each in files for label in decide(each, given, notes)]
    # A sheet that people typed may mix these two. A number among them could count from 0 or 1.
    named = [{row.labels[f] for f in ("text", "letter") if f in row.labels} for row in rows]
    if given or any(len(each) != 1 for each in named):
        raise _misfit(rows, forms)
    notes.add("the answers mix the options' text and letters")
    return [min(each) for each in named]


def _the_only_reading(rows: Sequence[Written], fitting: list[str]) -> str:
    expected = [form for form in fitting if all(row.record.expected == form for row in rows)]
    if "index0" in fitting and all(row.record.counts_from_0 for row in rows):
        fitting = [form for form in fitting if form != "index1"]
    form, *others = expected or fitting
    for other, row in itertools.product(others, rows):
        if row.labels[other] != row.labels[form]:
            raise UserError(
                f"{row.record.where}: the answers fit both {_DESCRIBED[form]} and "
                f"{_DESCRIBED[other]}, so {row.text!r} is option {row.labels[form] + 1} or option "
                f"{row.labels[other] + 1}. Pass --answers={form} or --answers={other}. For data "
                "other than --data, add ?answers=FORM to its name."
            )
    return form


def _misfit(rows: Sequence[Written], forms: Sequence[str]) -> UserError:
    form = max(forms, key=lambda form: sum(form in row.labels for row in rows))
    row = next(row for row in rows if form not in row.labels)
    cure = "Give its text, letter or index, or name another column with --field=answer=COLUMN."
    if len(forms) == 1:
        cure = f"With --answers={form}, all answers must be {_DESCRIBED[form]}."
    elif any(form in each.labels for each in rows):
        cure = f"The file's other answers are {_DESCRIBED[form]}, so write this one likewise."
    found = f"'answer' is {row.text[:60]!r}, which names none of {len(row.record.choice)} options"
    return UserError(f"{row.record.where}: {found}. {cure}")
