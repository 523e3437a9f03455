"""Reads a spreadsheet's CSV, and refuses one whose rows or cells have run together."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from dream_jax.data.formats.cells import MAX_FILE_BYTES
from dream_jax.data.formats.fields import field_count, find_layout, listed, plain
from dream_jax.data.formats.rows import Record, Rows
from dream_jax.data.reading import tell
from dream_jax.errors import UserError

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MAX_HEADER_CHARACTERS = 20_000
_MARK = re.compile(r"\(?(?:[A-Za-z]|\d{0,2})[.)]?0?")  # A letter, an index or no answer.
_QUOTE_CURE = 'Put quotes around a cell that holds one, and double that one: "6"" long".'


def read_csv(text: str, rows: Rows) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES)
    if not text.strip():
        return
    lines = list(io.StringIO(text))
    separator, skipped = _find_header(lines, rows)
    (_, header, _), *table = _cells(lines, separator, skipped, rows.file)
    try:
        layout = find_layout(tuple(header), rows.reading)
    except UserError as error:
        raise UserError(f"{rows.file}: {error}") from None
    answer = next(map(header.index, layout.places["answer"]), None)
    is_spaced = f"{separator} " in lines[skipped]
    misquoted = []
    for where, cells, source in table:
        if cells in (header, ["```"]):  # Where two exports were joined, or a code fence ends.
            continue
        _check_width(cells, header, where)
        if len(source) > 1 and (
            not _quotes_pair_up(source, separator)
            or _holds_rows(cells, separator, is_spaced, answer)
        ):
            raise UserError(
                f"{where}: a stray quote makes one row of {len(source):,} lines. {_QUOTE_CURE}"
            )
        if len(source) == 1 and not _quotes_pair_up(source, separator):
            misquoted.append(where)
        yield rows.record(dict(zip(header, cells, strict=False)), where)
    if misquoted:
        tell(f"{misquoted[0]}: a cell starts with a quote, which is dropped. {_QUOTE_CURE}", True)


def _find_header(lines: list[str], rows: Rows) -> tuple[str, int]:
    """The separator, and the count of lines above the one that names the most fields."""
    readings = [
        (next(csv.reader([line], delimiter=each, skipinitialspace=True)), each, skipped)
        for skipped, line in enumerate(lines[:_MAX_TITLE_ROWS])
        if len(line) < _MAX_HEADER_CHARACTERS
        for each in _SEPARATORS
    ]
    counts = [field_count(cells, rows.reading) for cells, _, _ in readings]
    if max(counts, default=0) >= 2:
        return readings[counts.index(max(counts))][1:]
    filled = [cells for cells, _, _ in readings if sum(map(bool, cells)) > 2]
    first = filled[0] if filled else max((each[0] for each in readings), key=len, default=[])
    raise UserError(
        f"{rows.file} has no header row that we know. Its first columns are {listed(first)}. It "
        "needs 'dialogue', 'question', 'option A', 'option B' and so on, and may have 'answer'. "
        "Map other names with flags such as --field=dialogue=COLUMN."
    )


def _cells(
    lines: list[str], separator: str, start: int, name: str
) -> Iterator[tuple[str, list[str], list[str]]]:
    """For the header and each row that is not blank: its place, its cells and its lines."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    done = start
    for row in reader:
        cells, end = [cell.strip() for cell in row], start + reader.line_num
        if any(cells):
            yield f"{name}, line {done + 1}", cells, lines[done:end]
        done = end


def _check_width(cells: list[str], header: list[str], where: str) -> None:
    """A stray or missing separator shifts a row's cells. The first column may be a row number."""
    pairs = itertools.zip_longest(header[1:], cells[1:])
    if any(cell and not title for title, cell in pairs):
        raise UserError(
            f"{where} has a cell under no heading. Put quotes around any text that holds the "
            "separator."
        )
    if any(map(plain, header[len(cells) :])):
        raise UserError(
            f"{where} has fewer cells than the header. Check for a quote that is not closed, "
            "and keep the separators around empty cells."
        )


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
