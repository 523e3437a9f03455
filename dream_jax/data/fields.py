"""Finds our five fields among a row's columns, by the names that the usual public sets use."""

import functools
import re
import string
import urllib.parse
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dream_jax.data.answers import FORMS
from dream_jax.data.cells import is_blank, listed, plain
from dream_jax.errors import UserError, unknown_name

# For each row, the first of these that is filled is read. Add new names at the end of a line.
_NAMES = {
    "dialogue_id": "dialogue_id example_id",
    "dialogue": "dialogue dialog article context passage conversation flores_passage story "
    "documents paragraph ctx startphrase text",
    "question": "question question_stem query goal",
    "choice": "choice choices options answer_options endings",
    "answer": "answer correct_answer label answer_key correct_answer_num correct_answer_id "
    "correct_option answer_idx answer_index gold_label correct",
}

# ARC, OpenBookQA, CommonsenseQA, MMLU and PIQA have no passage. In any other file, a column that
# we do not know may be the passage, so these are known by all that they hold but an id.
_WITHOUT_DIALOGUE = (
    {"question", "choices", "answerkey"},
    {"questionstem", "choices", "answerkey"},
    {"question", "questionconcept", "choices", "answerkey"},
    {"question", "subject", "choices", "answer"},
    {"goal", "sol1", "sol2"},
)
_ANSWER_FORMS = (
    ({"questions", "choice", "answer"}, "text"),  # DREAM's own files, and C3.
    ({"id", "dialogueid", "dialogue", "choice", "answer"}, "text"),  # DREAM on the hub.
    ({"article", "question", "options", "answer"}, "letter"),  # RACE.
    ({"options", "answers"}, "letter"),  # RACE's own files, and MuTual.
    ({"context", "question", "answera", "answerb", "answerc"}, "index1"),  # SocialIQa.
    ({"mcanswer1", "correctanswernum"}, "index1"),  # Belebele.
    ({"questions", "article", "options", "goldlabel"}, "index1"),  # QuALITY.
    ({"question", "subject", "choices", "answer"}, "index0"),  # MMLU.
    ({"id", "context", "answer0", "label"}, "index0"),  # CosmosQA.
    ({"ctx", "endings"}, "index0"),  # HellaSwag.
    ({"startphrase", "ending0"}, "index0"),  # SWAG.
    ({"answers", "correctanswerid"}, "index0"),  # QuAIL.
    ({"answers", "label", "idstring"}, "index0"),  # ReClor.
    ({"context", "query", "correctoption"}, "index0"),  # LogiQA.
    ({"goal", "sol1", "sol2"}, "index0"),  # PIQA.
)
_OPTION = re.compile(r"(?:option|choice|answer|mcanswer|ending|sol(?=\d)|(?!\d))(\d\d?|[a-z])")
_FIELD_OF = {plain(name): field for field, names in _NAMES.items() for name in names.split()}
_CURES = {
    "dialogue": "or pass --field=dialogue= if there is none",
    "question": "or pass --field=question= if there is none",
    "choice": "once for each option's column, or pass --field=choice= if there are only dialogues",
}


class Reading(NamedTuple):
    """What a user says of their file. It rides on the data's name, as in `quiz.csv?answers=text`,
    so whatever records that name repeats it too."""

    answers: str = ""  # Their form. Empty leaves it to the file.
    fields: tuple[tuple[str, str], ...] = ()  # A field, and its column. Empty is "none".
    shares: tuple[tuple[str, float], ...] = ()  # Of one file's dialogues, for dev and test.

    def updated(self, options: Iterable[tuple[str, str]]) -> "Reading":
        """Each is `answers`, a split or a field, with its value. Only `choice` may have several."""
        answers, shares = self.answers, dict(self.shares)
        given: list[tuple[str, str]] = []
        for key, value in options:
            if key == "answers":
                if value not in FORMS:
                    raise unknown_name("form of answers", value, FORMS)
                answers = value
            elif key in ("dev", "test"):
                if not re.fullmatch(r"0?\.\d{1,4}", value) or not float(value):
                    raise UserError(f"{key}={value} must be a share between 0 and 1, such as 0.15.")
                shares[key] = float(value)
            elif key not in _NAMES:
                raise unknown_name("field", key, ("answers", "dev", "test", *_NAMES))
            elif key != "choice" and key in dict(given):
                raise UserError(f"The field '{key}' is given two columns. Name one.")
            else:
                given.append((key, value))
        kept = (pair for pair in self.fields if pair[0] not in dict(given))
        return Reading(answers, (*kept, *given), tuple(sorted(shares.items())))

    def added_to(self, name: object) -> str:
        form = [("answers", self.answers)] if self.answers else []
        options = [*form, *self.fields, *self.shares]
        return f"{name}?{urllib.parse.urlencode(options)}" if options else str(name)

    def field_of(self, column: str) -> str:
        """The field that a column of this name could hold, if any."""
        known = _FIELD_OF | {"answers": "answer"} | {plain(c): f for f, c in self.fields if c}
        return known.get(plain(column), "choice" if _OPTION.fullmatch(plain(column)) else "")


class Layout(NamedTuple):
    """Where rows with the same columns keep each field."""

    places: Mapping[str, tuple[str, ...]]  # For each field, the columns that may hold it.
    option_columns: tuple[str, ...]  # If each option has its own.
    counts_from_0: bool  # Their names do.
    expected: str  # The form of answers that such a set is known to have, if any.

    def column(self, field: str, row: Mapping[str, Any]) -> str:
        return next((name for name in self.places[field] if not is_blank(row[name])), "")


@functools.lru_cache  # Nearly all the rows of a file have the same columns.
def find_layout(columns: tuple[str, ...], reading: Reading) -> Layout:
    spelling = {plain(name): name for name in columns if plain(name)}
    given: dict[str, list[str]] = {}
    for field, column in reading.fields:
        if column and plain(column) not in spelling:
            raise UserError(
                f"--field={field}={column} names no column. The columns are {listed(columns)}."
            )
        given.setdefault(field, []).extend([plain(column)] if column else [])
    free = [name for name in spelling if not any(name in names for names in given.values())]
    usual = [name for name in _FIELD_OF if name in free]
    places = {field: [n for n in usual if _FIELD_OF[n] == field] for field in _NAMES} | given

    options: list[str] = []
    if len(given.get("choice", ())) > 1:
        options = given["choice"]
        places["choice"] = []
    elif "choice" not in given:
        options = _option_columns(free)
    if "answers" in free:  # MuTual's is the answer. QuAIL's and ReClor's is the options.
        field = "answer" if places["choice"] or options else "choice"
        if field not in given:
            places[field].append("answers")

    counts = Counter(map(plain, columns))
    for name in (*options, *(name for names in places.values() for name in names)):
        if counts[name] > 1:
            raise UserError(f"the field '{name}' stands twice. Remove one.")
    if missing := _missing(places | {"choice": places["choice"] or options}, given, set(spelling)):
        raise UserError(
            f"the columns are {listed(columns)}. The usual ones are 'dialogue', 'question', "
            "'option A', 'option B' and so on with no gaps, and 'answer'. "
            + " ".join(f"Name the {f} with --field={f}=COLUMN, {_CURES[f]}." for f in missing)
        )
    form = next((form for known, form in _ANSWER_FORMS if known <= spelling.keys()), "")
    return Layout(
        {field: tuple(spelling[name] for name in names) for field, names in places.items()},
        tuple(spelling[name] for name in options),
        "choice" not in given and bool(options) and options[0].endswith("0"),
        "" if "answer" in given else form,
    )


def _option_columns(names: list[str]) -> list[str]:
    """In the options' order. None unless their letters or numbers run from the start, once each."""
    found = sorted(
        (int(match[1]) if match[1].isdecimal() else string.ascii_lowercase.index(match[1]), name)
        for name in names
        if (match := _OPTION.fullmatch(name)) and name not in _FIELD_OF
    )
    numbers = [number for number, _ in found]
    is_run = any(numbers == list(range(first, first + len(found))) for first in (0, 1))
    return [name for _, name in found] if is_run and len(found) > 1 else []


def _missing(
    places: dict[str, list[str]], given: dict[str, list[str]], names: set[str]
) -> list[str]:
    """Any unknown column may hold a missing field, so only a known set or the user excuses one."""
    others = names - {"id", *places["dialogue"], *places["dialogue_id"]}
    if places["dialogue"] and not places["choice"] and (not others or "choice" in given):
        return []  # Dialogues with no questions.
    excused = given.keys() - {"choice"}
    if names - {"id", "label"} in _WITHOUT_DIALOGUE:
        excused.add("dialogue")
    is_mutual = names - {"id"} == {"article", "options", "answers"}
    if is_mutual or names & {"endings", "ending0", "ending1"}:
        excused.add("question")
    return [field for field in _CURES if not places[field] and field not in excused]
