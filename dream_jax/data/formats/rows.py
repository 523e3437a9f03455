"""Makes records of a file's rows. Every format passes through here."""

import contextlib
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dream_jax.data.formats.cells import clean, is_blank, text_of, unpack_list
from dream_jax.data.formats.fields import Layout, find_layout, listed, plain
from dream_jax.data.reading import FIELDS, Reading
from dream_jax.errors import UserError

NO_QUESTION = "What comes next?"  # For sets whose options go on from the passage.
NO_DIALOGUE, NO_OPTIONS = object(), object()

Row = tuple[str, Mapping[str, Any]]  # Its place in the file, for messages, and its cells by name.

# "A)four", "(b) six" or "3. eight", but not "A.M.", "1.5" or "(1) and (2)".
_MARKED = re.compile(
    r"[(\[]?([A-Za-z]|\d\d?)(?:[)\]\uff09\uff0e\u3001]|[.:] |(?<!\d)[.:](?![A-Za-z]\.))"
    r" ?+(?!(?:and|or) \(|only$)(.+)"
)


class Record(NamedTuple):
    """One question as its file has it, unchecked. `where` names it in messages."""

    where: str
    dialogue_id: Any
    dialogue: Any
    question: Any
    choice: Any
    answer: Any
    file: str = ""
    expected: str = ""  # The form of answers that the layout is known to have, if any.
    counts_from_0: bool = False  # The options' columns do.
    marks: Sequence[str] = ()  # The labels, such as A or 1, that the row gives its options.
    extra: Mapping[str, Any] = {}


def records(rows: Iterable[Row], file: str, reading: Reading) -> Iterator[Record]:
    """A row is one question, or a dialogue with a list of them."""
    for where, row in rows:
        place = where
        try:
            if isinstance(asked := row.get("question"), dict):  # ARC's own files.
                row = {"choices": asked.get("choices"), **row, "question": asked.get("stem")}
            fields = _plain_keys(row)
            is_nested = isinstance(fields.get("questions"), list | dict)
            if not is_nested or (not fields["questions"] and fields.get("question")):
                yield _record(row, where, file, reading)
                continue
            for number, question in enumerate(_each_question(row, fields), start=1):
                place = f"{where}, question {number}"
                yield _record(question, place, file, reading)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None


def _record(row: Mapping[str, Any], where: str, file: str, reading: Reading) -> Record:
    layout = find_layout(tuple(row), reading)
    columns = {field: layout.column(field, row) for field in FIELDS}
    values: dict[str, Any] = {field: row[n] if n else None for field, n in columns.items()}
    values["choice"], marks = _options(values["choice"], row, layout)
    if not layout.places["dialogue"]:
        values["dialogue"] = NO_DIALOGUE
    if layout.is_bare:
        values["choice"] = NO_OPTIONS
    if not layout.places["question"]:
        values["question"] = NO_QUESTION
    expected = "letter" if marks and layout.expected in ("", "text") else layout.expected
    if expected == "text" and not isinstance(values["answer"], str):
        expected = ""  # The sets that write the text never write a number.
    read = {"", *columns.values(), *layout.option_columns}
    extra = {name: value for name, value in row.items() if name not in read and not is_blank(value)}
    for name, value in extra.items():
        with contextlib.suppress(UserError):  # Only a plug-in can tell if such a text is wrong.
            extra[name] = unpack_list(value, name)
    hints: dict[str, Any] = {"expected": expected, "counts_from_0": layout.counts_from_0}
    return Record(where, **values, file=file, marks=marks, extra=extra, **hints)


def _plain_keys(value: Mapping[str, Any]) -> dict[str, Any]:
    return {plain(name): each for name, each in value.items()}


def split_mark(option: Any) -> tuple[str, str]:
    """The letter or number that an option opens with, if any, and the rest."""
    match = isinstance(option, str) and _MARKED.fullmatch(clean(option))
    return (match[1].upper(), match[2]) if match else ("", "")


def _options(value: Any, row: Mapping[str, Any], layout: Layout) -> tuple[Any, Sequence[str]]:
    """The options, and the marks (such as A and B, or 1 and 2) that the row itself gives them."""
    cells = [row[name] for name in layout.option_columns]
    if not isinstance(value, list | dict) and not all(map(is_blank, cells)):
        value = cells
    texts, marks = unpack_list(value, "choice"), None
    if isinstance(texts, list) and texts and all(isinstance(each, dict) for each in texts):
        texts = {key: [_plain_keys(each).get(key) for each in texts] for key in ("text", "label")}
    if isinstance(texts, dict):  # A list of each, or {"A": "Tea.", "B": "Milk."}.
        named = _plain_keys(texts)
        filled = {mark: text for mark, text in texts.items() if text is not None}  # Parquet pads.
        as_lists = named.get("text"), named.get("label")
        texts, marks = as_lists if "text" in named else ([*filled.values()], [*filled])
    if not isinstance(texts, list):
        return texts, ()
    given, texts = len(texts), texts.copy()
    while texts and is_blank(texts[-1]):  # A question with fewer options than the others.
        texts.pop()
    if isinstance(marks, list) and any(marks):
        names = [text_of(each, "label").upper() for each in marks[: len(texts)]]
        if len(marks) != given or len(set(names)) != len(texts):
            raise UserError("each option needs a label of its own.")
        return texts, names
    if not texts or not split_mark(texts[0])[0]:
        return texts, ()
    names, bare = map(list, zip(*map(split_mark, texts), strict=True))
    # The same words after each number are a day of the month, as in "1. Mai".
    is_numbered = names == [str(n + 1) for n in range(len(texts))] and len(set(bare)) == len(bare)
    if is_numbered or names == list(string.ascii_uppercase[: len(texts)]):
        return bare, names
    return texts, ()


def _each_question(row: Mapping[str, Any], fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each question of a dialogue. RACE has passages with none."""
    if len(fields) < len(row):
        raise UserError(f"a field stands twice among {listed(row)}. Remove one.")
    questions = fields["questions"]
    apart = {"questions", "options", "choice", "choices", "answers", "dialogueid"}
    shared = {name: value for name, value in row.items() if plain(name) not in apart}
    ids = (fields.get(name) for name in ("dialogueid", "id", "documentid"))
    shared["dialogue_id"] = next((each for each in ids if not is_blank(each)), None)
    shared["questions"] = None  # The name helps to tell which set this is.
    if isinstance(questions, list) and questions and not isinstance(questions[0], dict):  # RACE.
        options = [fields.get(name) for name in ("choice", "choices", "options")]
        answers = fields.get("answers") or [None] * len(questions)
        questions = {"question": questions, "options": next(filter(None, options), None)}
        questions["answers"] = answers
        shared["dialogue_id"] = fields.get("id")  # No other: ids are in the hashes that runs keep.
    if isinstance(questions, dict):  # A list for each field, as the hub stores C3.
        first: Any = next(iter(questions.values()), [])
        for name, values in questions.items():
            if not isinstance(values, list) or not values or len(values) != len(first):
                raise UserError(f"'{name}' must be a list with an entry for each question.")
        each_row = zip(*questions.values(), strict=True)
        questions = [dict(zip(questions, values, strict=True)) for values in each_row]
    if not all(isinstance(each, dict) for each in questions):
        raise UserError("each question needs the fields 'question', 'choice' and 'answer'.")
    return [shared | each for each in questions]
