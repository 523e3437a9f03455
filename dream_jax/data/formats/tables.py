"""Finds the rows under a sheet's header, and refuses a CSV whose rows or cells ran together."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dream_jax.data.cells import MAX_FILE_BYTES, Row, is_blank, plain
from dream_jax.errors import UserError

MAX_TITLE_ROWS = 50

FieldOf = Callable[[str], str]  # The field that a heading names, or nothing.

_SEPARATORS = ",;\t|"
_MAX_HEADER_CHARACTERS = 20_000
_MARK = re.compile(r"\(?(?:[A-Za-z]|\d{0,2})[.)]?0?")  # A letter, an index or no answer.


def field_count(cells: Sequence[Any], field_of: FieldOf) -> int:
    return len({field_of(str(cell)) for cell in cells} - {""})


def find_header(candidates: Sequence[list[Any]], field_of: FieldOf) -> int:
    """Which of these rows names the most fields. Failing that, the first that is no title."""
    counts = [field_count(cells, field_of) for cells in candidates]
    if max(counts) > 1:
        return counts.index(max(counts))
    for n, cells in enumerate(candidates):
        if "dialogue" in (field_of(str(cell)) for cell in cells):  # With no questions.
            return n
    return max(range(len(candidates)), key=lambda n: min(3, sum(map(bool, candidates[n]))))


def rows_under_header(table: Iterable[tuple[str, list[Any]]]) -> Iterator[Row]:
    """The first of `table` is the header. Its first column may be a row number with no heading."""
    header: list[str] = []
    for where, cells in table:
        if not header:
            header = list(map(str, cells))
            # Spaces keep apart the columns that share a name, so that neither is silently lost.
            repeats: dict[str, Iterator[int]] = defaultdict(itertools.count)
            names = [name and name + " " * next(repeats[name]) for name in header]
        # A header comes again where two exports were joined.
        if cells in (header, ["```"]) or all(map(is_blank, cells)):
            continue
        pairs = itertools.zip_longest(header[1:], cells[1:])
        if any(not title and not is_blank(cell) for title, cell in pairs):
            raise UserError(
                f"{where} has a cell under no heading. Give its column one or, in CSV, put quotes "
                "around any text that holds the separator."
            )
        if any(map(plain, header[len(cells) :])):
            raise UserError(
                f"{where} has fewer cells than the header. Check for a quote that is not closed, "
                "and keep the separators around empty cells."
            )
        yield where, dict(zip(names, cells, strict=False))


def rows(text: str, name: str, field_of: FieldOf) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    return rows_under_header(_cells(list(io.StringIO(text)), name, field_of))


def _cells(lines: list[str], name: str, field_of: FieldOf) -> Iterator[tuple[str, list[str]]]:
    """The header and each row after it, with its place."""
    if not any(map(str.strip, lines)):
        return
    tries = list(itertools.product(range(len(lines))[:MAX_TITLE_ROWS], _SEPARATORS))
    headers = [
        next(csv.reader([lines[n][:_MAX_HEADER_CHARACTERS]], delimiter=each, skipinitialspace=True))
        for n, each in tries
    ]
    best = find_header(headers, field_of)
    start, separator = tries[best]
    if is_alone := len(headers[best]) == 1:  # One column has no separator, so a comma is text.
        separator = "\x1f"
    answer = next((n for n, each in enumerate(headers[best]) if field_of(each) == "answer"), None)
    is_spaced = f"{separator} " in lines[start]
    reader, done = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), start
    for row in reader:
        where, cells = f"{name}, line {done + 1}", [cell.strip() for cell in row]
        source, done = lines[done : start + reader.line_num], start + reader.line_num
        if not _quotes_pair_up(source, separator) or (
            len(source) > 1 and not is_alone and _holds_rows(cells, separator, is_spaced, answer)
        ):
            effect = f"makes one row of {len(source):,} lines" if source[1:] else "would be lost"
            raise UserError(
                f"{where}: a stray quote {effect}. Put quotes around a cell that holds one, and "
                'double that one: "6"" long".'
            )
        yield where, cells


def _quotes_pair_up(source: list[str], separator: str) -> bool:
    """Whether each quoted cell ends at its closing quote, spaces aside."""
    if not any('"' in line for line in source):
        return True
    trimmed = (re.sub(r'"[^\S\t\n]+', '"', line) for line in source)
    try:
        list(csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _holds_rows(cells: list[str], separator: str, is_spaced: bool, answer: int | None) -> bool:
    """Two stray quotes can pair up. Their cell then holds one row's end and another's start."""
    # A comma in prose has a space after it, which a separator has only if the header's do.
    split = re.compile(re.escape(separator) + ("" if is_spaced else "(?! )")).split
    for column, cell in enumerate(cells):
        if len(lines := cell.split("\n")) < 2:
            continue
        first = [*cells[:column], *map(str.strip, split(lines[0]))]
        if len(first) != len(cells) or len(split(lines[-1])) != column + 1:
            continue
        if answer is None:
            return not is_spaced
        return bool(_MARK.fullmatch(first[answer])) or first.count(first[answer]) > 1
    return False
