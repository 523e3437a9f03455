"""Makes records of a file's rows. Every format passes through here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dream_jax.data.formats.cells import is_blank, text_of, unpack_list
from dream_jax.data.formats.fields import Layout, find_layout, listed, note_on, plain
from dream_jax.data.reading import FIELDS, Reading
from dream_jax.errors import UserError

NO_QUESTION = "What comes next?"  # For sets whose options go on from the passage.
NO_DIALOGUE = object()


@dataclass(frozen=True, slots=True)
class Record:
    """One question as its file has it, unchecked. `where` names it in messages."""

    where: str
    dialogue_id: Any
    dialogue: Any
    question: Any
    choice: Any
    answer: Any
    file: str = ""
    answer_column: str = "answer"
    expected: str = ""  # The form of answers that the layout is known to have, if any.
    numbered_from: int | None = None  # The first option's column, if those are numbered.
    marks: Sequence[str] = ()  # The labels, such as A or 1, that the row gives its options.
    note: str = ""  # What the user should know of how the columns were read.
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """Reads the rows of one file."""

    file: str
    reading: Reading

    def records(self, row: Mapping[str, Any], where: str) -> Iterator[Record]:
        """A row is one question, or a dialogue with a list of them."""
        if isinstance(asked := row.get("question"), dict):  # ARC's own files.
            row = {"choices": asked.get("choices"), **row, "question": asked.get("stem")}
        fields = _plain_keys(row)
        questions = fields.get("questions")
        if questions == [] and is_blank(fields.get("question")):  # RACE has such passages.
            return
        if is_blank(questions) or any(plain(c) == "questions" for _, c in self.reading.fields):
            yield self.record(row, where)
            return
        for number, question in enumerate(_each_question(row, fields, where), start=1):
            yield self.record(question, f"{where}, question {number}")

    def record(self, row: Mapping[str, Any], where: str) -> Record:
        try:
            layout = find_layout(tuple(row), self.reading)
            columns = {each: layout.column(each, row) for each in FIELDS}
            values = {each: row[name] if name else None for each, name in columns.items()}
            values["choice"], marks = _options(values["choice"], row, layout)
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
        if not layout.places["dialogue"]:
            values["dialogue"] = NO_DIALOGUE
        if not layout.places["question"]:
            values["question"] = NO_QUESTION
        read = {*columns.values(), *layout.option_columns}
        return Record(
            where,
            **values,
            file=self.file,
            answer_column=columns["answer"] or "answer",
            expected="letter" if marks else layout.expected,
            marks=marks,
            numbered_from=layout.numbered_from,
            note=note_on(layout, tuple(columns.values())),
            extra={k: v for k, v in row.items() if k and k not in read and not is_blank(v)},
        )


def _plain_keys(value: Mapping[str, Any]) -> dict[str, Any]:
    return {plain(name): each for name, each in value.items()}


def _options(value: Any, row: Mapping[str, Any], layout: Layout) -> tuple[Any, list[str]]:
    """The options, and the marks (such as A and B, or 1 and 2) that the row itself gives them."""
    if layout.option_columns and not isinstance(value, list | dict):
        cells = [row[name] for name in layout.option_columns]
        while cells and is_blank(cells[-1]):
            cells.pop()
        if cells or value is None:
            return cells, []
    value = unpack_list(value, "choice")
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        items = list(map(_plain_keys, value))
        value = {name: [each.get(name) for each in items] for name in ("text", "label")}
    if not isinstance(value, dict):
        return value, []
    texts, marks = (_plain_keys(value).get(name) for name in ("text", "label"))
    if texts is None:  # {"A": "Tea.", "B": "Milk."}. Parquet pads these with nulls.
        marks = [name for name in value if value[name] is not None]
        texts = [value[name] for name in marks]
    if not isinstance(texts, list) or not isinstance(marks, list) or not any(marks):
        return texts, []
    marks = [text_of(each, "label").upper() for each in marks]
    if not len(texts) == len(marks) == len(set(marks)):
        raise UserError("each option needs a label of its own.")
    return texts, marks


def _each_question(
    row: Mapping[str, Any], fields: Mapping[str, Any], where: str
) -> Iterator[dict[str, Any]]:
    """A row for each question of a dialogue."""
    if len(fields) < len(row):
        raise UserError(f"{where}: a field stands twice among {listed(row)}. Remove one.")
    questions = fields["questions"]
    apart = {"questions", "options", "choice", "choices", "answers", "dialogueid"}
    shared = {name: value for name, value in row.items() if plain(name) not in apart}
    ids = (fields.get(name) for name in ("dialogueid", "id", "documentid"))
    shared["dialogue_id"] = next((each for each in ids if not is_blank(each)), None)
    if isinstance(questions, list) and not isinstance(questions[0], dict):  # RACE's layout.
        options = [fields.get(name) for name in ("choice", "choices", "options")]
        answers = fields.get("answers") or [None] * len(questions)
        questions = {"question": questions, "options": next(filter(None, options), None)}
        questions["answers"] = answers
        shared["dialogue_id"] = fields.get("id")  # No other: ids are in the hashes that runs keep.
    if isinstance(questions, dict):  # A list for each field, as the hub stores C3.
        first: Any = next(iter(questions.values()), [])
        for name, values in questions.items():
            if not isinstance(values, list) or not values or len(values) != len(first):
                raise UserError(
                    f"{where}: '{name}' must be a list with an entry for each question."
                )
        each_row = zip(*questions.values(), strict=True)
        questions = [dict(zip(questions, values, strict=True)) for values in each_row]
    if not (questions and isinstance(questions, list)) or {*map(type, questions)} != {dict}:
        raise UserError(f"{where}: 'questions' must be a list of questions.")
    for question in questions:
        yield shared | question
