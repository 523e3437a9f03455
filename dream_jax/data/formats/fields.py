"""Finds our five fields among a row's own, by the names that the usual public sets give them."""

import functools
import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dream_jax.data.formats import public_sets
from dream_jax.data.formats.cells import clean, is_blank
from dream_jax.data.reading import FIELDS, Reading
from dream_jax.errors import UserError

_OPTION = re.compile(r"(?:option|choice|answer|mcanswer|ending|sol(?=\d)|(?!\d))(\d\d?|[a-z])")
_MAX_NAMES_SHOWN = 30


@functools.lru_cache(1024)
def plain(name: str) -> str:
    """`Answer key`, `answer_key` and `answerKey` are one name."""
    return re.sub("[ _-]", "", clean(name).lower())


_USUAL = {field: tuple(map(plain, names.split())) for field, names in public_sets.NAMES.items()}
_FIELD_OF = {name: field for field, names in _USUAL.items() for name in names}
_FIELD_OF["answers"] = "answer"


class Layout(NamedTuple):
    """Where rows with the same columns keep each field."""

    places: Mapping[str, tuple[str, ...]]  # For each field, the columns that may hold it.
    option_columns: tuple[str, ...]  # If each option has its own.
    counts_from_0: bool  # Their names do.
    expected: str  # The form of answers that such a set is known to have, if any.

    @property
    def is_bare(self) -> bool:
        """Its rows are dialogues with no questions."""
        return not self.places["choice"] and not self.option_columns

    def column(self, field: str, row: Mapping[str, Any]) -> str | None:
        return next((name for name in self.places[field] if not is_blank(row.get(name))), None)


def field_count(columns: Iterable[str], reading: Reading) -> int:
    """How many of our fields these names could hold: a header has several."""
    known = _FIELD_OF | {plain(column): field for field, column in reading.fields if column}
    names = set(map(plain, columns))
    found = {known[name] for name in names if name in known}
    return len(found | {"choice" for name in names - {*known} if _OPTION.fullmatch(name)})


def only_dialogues(columns: Iterable[str], reading: Reading) -> bool:
    """Any other column may hold questions under a name that we lack, unless the user says not."""
    names, given = set(map(plain, columns)) - {""}, dict(reading.fields)
    talk = {plain(given["dialogue"])} if "dialogue" in given else set(_USUAL["dialogue"])
    ids = {"id", *_USUAL["dialogue_id"], plain(given.get("dialogue_id", ""))}
    return bool(names & talk) and (names <= talk | ids or given.get("choice") == "")


def listed(columns: Iterable[str]) -> str:
    names = [f"'{clean(name)[:40]}'" for name in columns if plain(name)]
    return ", ".join(names[:_MAX_NAMES_SHOWN] + ["..."] * (len(names) > _MAX_NAMES_SHOWN)) or "none"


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
    places = {field: [name for name in _USUAL[field] if name in free] for field in FIELDS} | given

    numbered: dict[int, str] = {}
    if len(given.get("choice", ())) > 1:
        numbered, places["choice"] = dict(enumerate(given["choice"])), []
    elif "choice" not in given:
        try:
            numbered = _option_columns(free)
        except UserError as error:
            if not places["choice"] and "answers" not in free:
                raise UserError(f"{error} The columns are {listed(columns)}.") from None
    if "answers" in free:  # MuTual's is the answer. QuAIL's and ReClor's is the options.
        field = "answer" if places["choice"] or numbered else "choice"
        places[field] += [] if field in given else ["answers"]

    counts = Counter(map(plain, columns))
    for name in (*numbered.values(), *(name for names in places.values() for name in names)):
        if counts[name] > 1:
            raise UserError(f"the field '{name}' stands twice. Remove one.")
    if not only_dialogues(columns, reading):
        settled = {field for field in given if given[field] or field != "choice"}
        _check_complete(places, {*settled, *["choice"] * bool(numbered)}, spelling)
    return Layout(
        {field: tuple(spelling[name] for name in names) for field, names in places.items()},
        tuple(spelling[name] for name in numbered.values()),
        "choice" not in given and numbered.get(0, "").endswith("0"),
        "" if "answer" in given else public_sets.answer_form(set(spelling)),
    )


def _option_columns(names: list[str]) -> dict[int, str]:
    """By each option's number (a letter's is from 0), in the options' order."""
    found: dict[int, str] = {}
    for name in names:
        if name not in _FIELD_OF and (match := _OPTION.fullmatch(name)):
            mark = match[1]
            number = int(mark) if mark.isdecimal() else string.ascii_lowercase.index(mark)
            if found.setdefault(number, name) != name:
                raise UserError(f"the column '{name}' repeats an option. Remove it.")
    if len(found) < 2:  # A lone `q` or `x` is no option.
        return {}
    if min(found) > 1 or max(found) != min(found) + len(found) - 1:
        raise UserError(
            "each option needs a column, with no gaps: 'option A', 'option B'... or 'option 1', "
            "'option 2'... Or name each in turn with --field=choice=COLUMN."
        )
    return dict(sorted(found.items()))


def _check_complete(
    places: Mapping[str, list[str]], settled: set[str], spelling: Mapping[str, str]
) -> None:
    """Only a known layout, or the user's word, excuses a missing dialogue or question."""
    cures = {
        "dialogue": ", or pass --field=dialogue= if there is none",
        "question": ", or pass --field=question= if there is none",
        "choice": ", once for a list or once for each option. If the rows are only dialogues, "
        "pass --field=choice=",
    }
    unsettled = (field for field in cures if not places[field] and field not in settled)
    if missing := [field for field in unsettled if not public_sets.lacks(field, set(spelling))]:
        advice = (f"Name the {each} with --field={each}=COLUMN{cures[each]}." for each in missing)
        raise UserError(f"the columns are {listed(spelling.values())}. {' '.join(advice)}")
