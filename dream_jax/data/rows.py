"""Makes checked questions of a file's rows. Every format passes through here."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dream_jax.console import note
from dream_jax.data import answers, cells
from dream_jax.data.cells import Row, is_blank, listed, plain
from dream_jax.data.fields import Layout, Reading, find_layout
from dream_jax.data.speakers import parse_turns, target_speaker
from dream_jax.data.turns import dialogue_lines
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError

NO_QUESTION = "What comes next?"  # For sets whose options go on from the passage.


def to_questions(
    files: Iterable[Iterable[Row]], reading: Reading, name: str, labels: Sequence[str] = ()
) -> list[Question]:
    """Says how the files were read. `labels` are answers that were kept in a file of their own."""
    reader = _Reader()
    for file, rows in enumerate(files):
        for where, row in _flattened(rows):
            with cells.located(where):
                reader.add(row, find_layout(tuple(row), reading), where, file)
    if not reader.questions:
        raise UserError(f"{name} holds no questions.")
    written = _with_labels(reader.written, labels, name) if labels else reader.written
    forms = [reading.answers] if reading.answers else list(answers.FORMS)
    decided = answers.decide(written, forms, reader.notes)
    columns = dict.fromkeys(column for each in reader.questions for column in each.extra)
    if others := [column for column in columns if plain(column) not in ("id", "documentid")]:
        is_unanswered = written[0].options and all(is_blank(each.value) for each in written)
        cure = " (--field=answer=COLUMN names the answer)" if is_unanswered else ""
        reader.notes.add(f"only plug-ins and --group_by read these columns: {listed(others)}{cure}")
    for each in sorted(reader.notes):
        note(f"{name}: {each}.")
    return [dataclasses.replace(q, label=n) for q, n in zip(reader.questions, decided, strict=True)]


class _Reader:
    """Rows with the same id and turns share a dialogue, wherever they stand."""

    def __init__(self) -> None:
        self.questions: list[Question] = []
        self.written: list[answers.Written] = []
        self.notes: set[str] = set()
        self._dialogues: dict[tuple[str, tuple[str, ...]], Dialogue] = {}
        self._asked: Counter[str] = Counter()
        self._last: tuple[Any, tuple[str, ...]] | None = None

    def add(self, row: Mapping[str, Any], layout: Layout, where: str, file: int) -> None:
        columns = {field: layout.column(field, row) for field in layout.places}
        values = {field: row[name] if name else None for field, name in columns.items()}
        name = cells.id_of(values["dialogue_id"])
        dialogue = Dialogue(name or str(len(self.questions) + 1), ())
        if layout.places["dialogue"]:
            if not self._last or self._last[0] != values["dialogue"]:  # Most rows repeat it.
                self._last = values["dialogue"], dialogue_lines(values["dialogue"], self.notes)
            _, lines = self._last
            if (name, lines) not in self._dialogues:
                number = str(len(self._dialogues) + 1)
                self._dialogues[name, lines] = Dialogue(name or number, parse_turns(lines))
            dialogue = self._dialogues[name, lines]

        text, written = "", answers.Written(where, None, ())
        if layout.places["choice"] or layout.option_columns:
            asked = values["question"] if layout.places["question"] else NO_QUESTION
            text = cells.text_of(asked, "question")
            choice, apart = values["choice"], [row[name] for name in layout.option_columns]
            if not isinstance(choice, list | dict) and not all(map(is_blank, apart)):
                choice = apart
            options, marks = cells.parse_options(choice)
            expected = "letter" if marks and layout.expected in ("", "text") else layout.expected
            if expected == "text" and not isinstance(values["answer"], str):
                expected = ""  # The sets that write the text never write a number.
            hints = marks, expected, layout.counts_from_0, file
            written = answers.Written(where, values["answer"], options, *hints)

        read = {"", *columns.values(), *layout.option_columns}
        extra = {k: _unpacked(v) for k, v in row.items() if k not in read and not is_blank(v)}
        index, target = self._asked[dialogue.id], target_speaker(text, dialogue.turns)
        self.questions.append(Question(dialogue, index, text, written.options, None, target, extra))
        self.written.append(written)
        self._asked[dialogue.id] += 1


def _unpacked(value: Any) -> Any:
    try:
        return cells.unpack_list(value, "")
    except UserError:  # Only a plug-in can tell if such a text is wrong.
        return value


def _with_labels(
    written: list[answers.Written], labels: Sequence[str], name: str
) -> list[answers.Written]:
    if any(each.value is not None for each in written):
        note(f"{name} holds its own answers, so the labels beside it are not read.")
        return written
    if len(labels) != len(written):
        raise UserError(
            f"The file of labels beside {name} has {len(labels):,} lines for {len(written):,} "
            "questions. Give each question one line, or move the file away."
        )
    return [each._replace(value=label) for each, label in zip(written, labels, strict=True)]


def _flattened(rows: Iterable[Row]) -> Iterator[Row]:
    """A row is one question, or a dialogue with a list of them."""
    for where, row in rows:
        if isinstance(asked := row.get("question"), dict):  # ARC's own files.
            row = {"choices": asked.get("choices"), **row, "question": asked.get("stem")}
        fields = cells.by_plain_name(row)
        is_nested = isinstance(fields.get("questions"), list | dict)
        if not is_nested or (not fields["questions"] and fields.get("question")):
            yield where, row
            continue
        with cells.located(where):
            questions = _each_question(row, fields)
        yield from ((f"{where}, question {n}", each) for n, each in enumerate(questions, start=1))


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
