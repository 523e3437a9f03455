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
from dataclasses import dataclass

from dream_jax.data.formats.cells import text_of
from dream_jax.data.formats.fields import plain
from dream_jax.data.formats.rows import Record
from dream_jax.data.reading import ANSWER_FORMS
from dream_jax.errors import UserError

Notice = tuple[str, bool]  # A message, and whether it leaves a doubt.

_DESCRIBED = {
    "text": "the options' text",
    "letter": "letters",
    "index0": "indices from 0",
    "index1": "indices from 1",
}
_NAMES_A_PLACE = re.compile(r"(?:label|key|id|idx|index|num)$")
_NO_ANSWER = "-1"  # In the test splits on the hub.


@dataclass(slots=True)
class Written:
    """One row's answer, and the option that it names in each form that it could be in."""

    where: str
    file: str
    text: str
    options: int
    labels: dict[str, int]
    suggests_a_place: bool  # By its column's name, or as a number beside options that are text.
    expected: str
    numbered_from: int | None

    @classmethod
    def of(cls, record: Record, options: Sequence[str]) -> "Written":
        text = text_of(record.answer, "answer")
        labels = {form: n for form, n in _as_a_place(text).items() if 0 <= n < len(options)}
        if record.marks:  # These stand in for the alphabet. Some rows of ARC use 1 to 4.
            labels.pop("letter", None)
            if (mark := text.upper().removesuffix(".0")) in record.marks:
                labels["letter"] = record.marks.index(mark)
        if text in options:
            labels["text"] = options.index(text)
        elif (loose := list(map(_loosely, options))).count(_loosely(text)) == 1:
            labels["text"] = loose.index(_loosely(text))
        is_number = not isinstance(record.answer, str) and isinstance(record.choice[0], str)
        suggests = is_number or bool(_NAMES_A_PLACE.search(plain(record.answer_column)))
        hints = suggests, record.expected, record.numbered_from
        return cls(record.where, record.file, text, len(options), labels, *hints)

    def named(self, forms: Sequence[str]) -> set[int]:
        return {self.labels[form] for form in forms if form in self.labels}


def _loosely(text: str) -> str:
    return text.casefold().removesuffix(".0").removesuffix(".")


@functools.lru_cache
def _as_a_place(text: str) -> dict[str, int]:
    text = unicodedata.normalize("NFKC", text)  # East Asian keyboards type full-width marks.
    letter = text.upper().removeprefix("OPTION ").strip("().")
    if len(letter) == 1 and letter in string.ascii_uppercase:
        return {"letter": string.ascii_uppercase.index(letter)}
    if match := re.fullmatch(r"([0-9]{1,2})(?:\.0+)?", text):
        return {"index0": int(match[1]), "index1": int(match[1]) - 1}
    return {}


def decide(rows: Sequence[Written], form: str = "") -> tuple[list[int | None], list[Notice]]:
    """Each row's label, and what to tell the user. `form` is the user's word, if they gave it."""
    if all(row.text.removesuffix(".0") == _NO_ANSWER and not row.labels for row in rows):
        return [None] * len(rows), [("every answer is -1, so none is known", False)] * bool(rows)
    fitting = [
        each
        for each in ([form] if form else _by_likelihood(rows))
        if all(each in row.labels for row in rows)
    ]
    if fitting:
        return [row.labels[fitting[0]] for row in rows], [] if form else _notices(rows, fitting)
    if form:
        raise _misfit(rows, [form])
    files = [list(group) for _, group in itertools.groupby(rows, lambda row: row.file)]
    if len(files) == 1:
        return _mixed(rows)
    labels, notices = zip(*map(decide, files), strict=True)  # A folder's files may differ.
    return [*itertools.chain(*labels)], [*itertools.chain(*notices)]


def _by_likelihood(rows: Sequence[Written]) -> list[str]:
    forms = list(ANSWER_FORMS)
    if all(row.suggests_a_place for row in rows):
        forms.append(forms.pop(forms.index("text")))
    return sorted(forms, key=lambda form: not all(row.expected == form for row in rows))


def _notices(rows: Sequence[Written], fitting: Sequence[str]) -> list[Notice]:
    taken, *others = fitting
    first = rows[0]
    if first.numbered_from == 0 and taken == "index0":
        others = [form for form in others if form != "index1"]
    for other in others:
        if differing := [row for row in rows if row.labels[other] != row.labels[taken]]:
            row, cure = differing[0], f"Pass --answers={taken} or --answers={other} to settle it"
            if first.numbered_from == 1 and (taken, other) == ("index0", "index1"):
                raise UserError(  # The columns suggest one, and habit the other.
                    f"{row.where}: 'answer' is {row.text}, and nothing in the file shows whether "
                    f"that counts from 0 or from 1. {cure}."
                )
            doubt = (
                f"the answers are read as {_DESCRIBED[taken]}, but could as well be "
                f"{_DESCRIBED[other]}. That would change {len(differing):,} of {len(rows):,} "
                f"labels: at {row.where}, {row.text!r} would be option {row.labels[other] + 1} "
                f"and not option {row.labels[taken] + 1}. {cure}"
            )
            return [(doubt, True)]
    return [] if taken == "text" else [(f"the answers are read as {_DESCRIBED[taken]}", False)]


def _mixed(rows: Sequence[Written]) -> tuple[list[int | None], list[Notice]]:
    """A sheet that people typed may mix forms. That is safe if no row can be read in two ways."""
    index = "index1" if rows[0].numbered_from == 1 else "index0"
    mixtures = [("text", "letter"), ("text", index), ("letter", index), ("text", "letter", index)]
    for forms in mixtures:
        if all(len(row.named(forms)) == 1 for row in rows):
            commonest = _commonest(rows, forms)
            odd = next(row for row in rows if commonest not in row.labels)
            doubt = (
                f"the answers mix {' and '.join(_DESCRIBED[form] for form in forms)}, and each is "
                f"read in the one way that fits it. Check {odd.text[:60]!r} at {odd.where}, or "
                "write them all in one way"
            )
            return [min(row.named(forms)) for row in rows], [(doubt, True)]
    raise _misfit(rows, _by_likelihood(rows))


def _commonest(rows: Sequence[Written], forms: Sequence[str]) -> str:
    return max(forms, key=lambda form: sum(form in row.labels for row in rows))


def _misfit(rows: Sequence[Written], forms: Sequence[str]) -> UserError:
    form = _commonest(rows, forms)
    row = next(row for row in rows if form not in row.labels)
    cures = {
        "text": "an option's exact text",
        "letter": f"a letter from A to {string.ascii_uppercase[row.options - 1]}",
        "index0": f"an index from 0 to {row.options - 1}",
        "index1": f"an index from 1 to {row.options}",
    }
    if len(forms) == 1:
        cure = f"With --answers={form}, it must be {cures[form]}."
    elif any(form in each.labels for each in rows):
        cure = f"The file's other answers are {_DESCRIBED[form]}, so give {cures[form]}."
    else:
        cure = (
            f"Give {cures['text']}, {cures['letter']} or {cures['index0']}. If another column "
            "holds the answer, name it with --field=answer=COLUMN."
        )
    return UserError(
        f"{row.where}: 'answer' is {row.text[:60]!r}, which names no one option. {cure}"
    )
