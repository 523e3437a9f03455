"""Decides how a file writes its answers, from all its rows together.

One row cannot tell: the answer 2 beside the options 2, 4 and 3 is the first by its text, the
second by an index from 1, and the third by an index from 0.
"""

import itertools
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from dream_jax.data.cells import clean, is_blank, located, option_with_text, text_of, unpack_list
from dream_jax.errors import UserError

FORMS = {
    "text": "the options' text",
    "letter": "letters",
    "index0": "indices from 0",
    "index1": "indices from 1",
}


class Written(NamedTuple):
    """One row's answer as its file has it, and what else bears on its form."""

    where: str
    value: Any
    options: tuple[str, ...]
    marks: Sequence[str] = ()  # The labels, such as A or 1, that the row gives its options.
    expected: str = ""  # The form that such a set is known to have, if any.
    counts_from_0: bool = False  # The options' columns do.
    file: int = 0


class _Read(NamedTuple):
    row: Written
    text: str
    labels: dict[str, int]  # The option that it names in each form that it could be in.


def decide(rows: Sequence[Written], forms: Sequence[str], notes: set[str]) -> list[int | None]:
    """Each row's label, or None if it is blank. The user may have named one of the `forms`."""
    read = [read_one(row) for row in rows if not is_blank(row.value)]
    if read and all(each.text in ("-1", "-1.0") and not each.labels for each in read):
        notes.add("every answer is -1, so none is known")  # As in the test splits on the hub.
        return [None] * len(rows)
    labels = iter(_labels(read, forms, notes))
    return [None if is_blank(row.value) else next(labels) for row in rows]


def read_one(row: Written) -> _Read:
    answer = row.value
    with located(row.where):
        if isinstance(answer, str) and clean(answer) not in row.options:
            answer = unpack_list(answer, "answer")
        if isinstance(answer, list) and len(answer) > 1:
            raise UserError(
                f"it has {len(answer)} right answers. Keep one, or remove the question."
            )
        text = text_of(answer[0] if isinstance(answer, list) and answer else answer, "answer")
    mark = unicodedata.normalize("NFKC", text)  # East Asian keyboards type full-width marks.
    mark = mark.upper().removeprefix("OPTION ").lstrip("(").rstrip(").")
    labels = {"text": option_with_text(text, row.options, row.marks)}
    if number := re.fullmatch(r"([0-9]{1,2})(?:\.0+)?", mark):
        mark = number[1]
        labels |= {"index0": int(mark), "index1": int(mark) - 1}
    alphabet = list(row.marks or string.ascii_uppercase)  # Some rows of ARC use 1 to 4.
    if mark in alphabet:
        labels["letter"] = alphabet.index(mark)
    places = range(len(row.options))
    return _Read(
        row, text, {form: n for form, n in labels.items() if n is not None and n in places}
    )


def _labels(read: Sequence[_Read], forms: Sequence[str], notes: set[str]) -> list[int]:
    if fitting := [form for form in forms if all(form in each.labels for each in read)]:
        form = _the_only_reading(read, fitting)
        if form != "text" and len(forms) > 1:
            notes.add(f"the answers are read as {FORMS[form]}")
        return [each.labels[form] for each in read]
    files = [list(group) for _, group in itertools.groupby(read, lambda each: each.row.file)]
    if len(files) > 1:  # A folder's files may differ.
        return [label for each in files for label in _labels(each, forms, notes)]
    # A sheet that people typed may mix these two. A number among them could count from 0 or 1.
    named = [{each.labels[f] for f in ("text", "letter") if f in each.labels} for each in read]
    if len(forms) == 1 or any(len(each) != 1 for each in named):
        raise _misfit(read, forms)
    notes.add("the answers mix the options' text and letters")
    return [min(each) for each in named]


def _the_only_reading(read: Sequence[_Read], fitting: list[str]) -> str:
    expected = [form for form in fitting if all(each.row.expected == form for each in read)]
    if "index0" in fitting and all(each.row.counts_from_0 for each in read):
        fitting = [form for form in fitting if form != "index1"]
    form, *others = expected or fitting
    for other, (row, text, labels) in itertools.product(others, read):
        if labels[other] != labels[form]:
            raise UserError(
                f"{row.where}: the answers fit both {FORMS[form]} and {FORMS[other]}, so {text!r} "
                f"is option {labels[form] + 1} or option {labels[other] + 1}. Pass "
                f"--answers={form} or --answers={other}, or add ?answers=FORM to the file's name."
            )
    return form


def _misfit(read: Sequence[_Read], forms: Sequence[str]) -> UserError:
    form = max(forms, key=lambda form: sum(form in each.labels for each in read))
    row, text, _ = next(each for each in read if form not in each.labels)
    cure = "Give its text, letter or index, or name another column with --field=answer=COLUMN."
    if len(forms) == 1:
        cure = f"With --answers={form}, all answers must be {FORMS[form]}."
    elif any(form in each.labels for each in read):
        cure = f"The file's other answers are {FORMS[form]}, so write this one likewise."
    found = f"'answer' is {text[:60]!r}, which names none of {len(row.options)} options"
    return UserError(f"{row.where}: {found}. {cure} If there is none, leave it blank.")
