"""Turns the records that the file readers found into checked questions."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from dream_jax.data.formats import answers
from dream_jax.data.formats.cells import clean, is_blank, text_of
from dream_jax.data.formats.fields import listed, plain
from dream_jax.data.formats.rows import NO_DIALOGUE, NO_OPTIONS, Record
from dream_jax.data.formats.turns import dialogue_lines
from dream_jax.data.reading import tell
from dream_jax.data.speakers import parse_turns, target_speaker
from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import UserError

MAX_OPTIONS = 26

_WHOLE_NUMBER = re.compile(r"^(\d+)\.0$")  # How a spreadsheet may save the id 12.


def to_questions(records: Iterable[Record], name: str = "", form: str = "") -> list[Question]:
    """Records with the same id and turns share a dialogue, wherever they stand in the file.

    Given the file's `name`, it says how the file was read. `form` is that of the answers.
    """
    questions: list[Question] = []
    written: dict[int, answers.Written] = {}  # By the question's place.
    dialogues: dict[tuple[str, tuple[str, ...]], Dialogue] = {}
    notes: set[str] = set()
    previous, asked = None, Counter[str]()
    for record in records:
        try:
            if record.dialogue is NO_DIALOGUE:
                previous = None
                dialogue = Dialogue(_id(record.dialogue_id) or str(len(questions) + 1), ())
            elif (record.dialogue_id, record.dialogue) != previous:
                previous = record.dialogue_id, record.dialogue
                key = given, lines = _id(record.dialogue_id), dialogue_lines(record.dialogue, notes)
                if key not in dialogues:
                    dialogues[key] = Dialogue(given or str(len(dialogues) + 1), parse_turns(lines))
                dialogue = dialogues[key]
            text, options = "", tuple[str, ...]()
            if record.choice is not NO_OPTIONS:
                text, options = text_of(record.question, "question"), _options(record.choice)
            if options and not is_blank(record.answer):
                written[len(questions)] = answers.written(record, options)
        except UserError as error:
            raise UserError(f"{record.where}: {error}") from None
        index, target = asked[dialogue.id], target_speaker(text, dialogue.turns)
        questions.append(Question(dialogue, index, text, options, None, target, record.extra))
        asked[dialogue.id] += 1

    for n, label in zip(written, answers.decide(list(written.values()), form, notes), strict=True):
        questions[n] = dataclasses.replace(questions[n], label=label)
    columns = dict.fromkeys(column for question in questions for column in question.extra)
    if others := [column for column in columns if plain(column) not in ("id", "documentid")]:
        is_unanswered = not written and not questions[0].is_bare
        cure = " (--field=answer=COLUMN names the answer)" * is_unanswered
        notes.add(f"only plug-ins read these columns: {listed(others)}{cure}")
    for note in sorted(notes) if name else ():
        tell(f"{name}: {note}.")
    return questions


def from_text(
    dialogue: str | Sequence[str] | None,
    question: str,
    options: Sequence[str],
    answer: str | int | None,
) -> Question:
    passage = NO_DIALOGUE if dialogue is None else dialogue
    (made,) = to_questions([Record("The question", None, passage, question, options, None)])
    label = answer
    if isinstance(answer, str) and clean(answer) in made.options:
        label = made.options.index(clean(answer))
    if label is not None and label not in range(len(made.options)):
        raise UserError(f"The answer {answer!r} must be an option's text, or its index from 0.")
    unnamed = dataclasses.replace(made.dialogue, id="")  # `gathered` gives it an id.
    return dataclasses.replace(made, dialogue=unnamed, label=None if label is None else int(label))


def gathered(questions: Iterable[Question]) -> list[Question]:
    """A list from Python, as if from one file: equal dialogues are one, and no two names alike."""
    dialogues: dict[tuple[str, tuple[Turn, ...] | int], Dialogue] = {}
    named: dict[tuple[str, int], Question] = {}
    for each in questions:
        if not isinstance(each, Question):
            raise UserError(
                f"A list of questions holds a {type(each).__name__}. Make each with "
                "Question.from_text or load_questions."
            )
        given, turns = each.dialogue.id, each.dialogue.turns
        new = each.dialogue if given else Dialogue(str(len(dialogues) + 1), turns)
        dialogue, index = dialogues.setdefault((given, turns or len(named)), new), each.index
        while (dialogue.id, index) in named:
            index += 1
        named[dialogue.id, index] = dataclasses.replace(each, dialogue=dialogue, index=index)
    if not named:
        raise UserError("The list of questions is empty.")
    return list(named.values())


def _id(value: Any) -> str:
    return "" if is_blank(value) else _WHOLE_NUMBER.sub(r"\1", text_of(value, "dialogue_id"))


def _options(choice: Any) -> tuple[str, ...]:
    if not isinstance(choice, list | tuple) or not 2 <= len(choice) <= MAX_OPTIONS:
        raise UserError(
            f"'choice' must be a list of 2 to {MAX_OPTIONS} options, or each option must have a "
            "column: 'option A', 'option B' and so on."
        )
    return tuple(text_of(option, f"choice {n}") for n, option in enumerate(choice, start=1))
