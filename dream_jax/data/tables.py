"""Reads a spreadsheet's CSV, with a column for each option, and Parquet."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from dream_jax.console import warn
from dream_jax.data.json_files import entry_records
from dream_jax.data.records import FIELDS, MAX_FILE_BYTES, Record, field_names
from dream_jax.errors import UserError

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50
_OPTION_COLUMN = re.compile(r"(?:option|choice|answer)_?(\d{1,2}|[a-z])|([a-z])")


def _find_header(text: str, name: str) -> tuple[str, int]:
    """The separator, and the count of lines above the header."""
    for skipped, line in enumerate(itertools.islice(io.StringIO(text), _MAX_TITLE_ROWS)):
        for separator in _SEPARATORS:
            names = field_names(cell.strip().strip('"') for cell in line.split(separator))
            if "dialogue" in names and "question" in names:
                return separator, skipped
    raise UserError(
        f"{name} has no header row. It needs the columns 'dialogue', 'question', 'option A', "
        "'option B' and so on, and may have 'answer' and 'dialogue_id'."
    )


def _rows(text: str, name: str) -> Iterator[tuple[str, list[str]]]:
    """The header and each row that is not blank, with the place that it starts at."""
    separator, skipped = _find_header(text, name)
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = itertools.islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    where = f"{name}, line {skipped + 1}"
    for row in reader:
        if any(cell.strip() for cell in row):
            yield where, [cell.strip() for cell in row]
        where = f"{name}, line {skipped + reader.line_num + 1}"


def _option_columns(header: list[str], name: str) -> dict[int, int]:
    """Maps each option's number (a letter's is from 0) to its column, in the options' order."""
    columns: dict[int, int] = {}
    for column, title in enumerate(header):
        if match := _OPTION_COLUMN.fullmatch(title):
            mark = match[1] or match[2]
            number = int(mark) if mark.isdecimal() else ord(mark) - ord("a")
            if columns.setdefault(number, column) != column:
                raise UserError(f"{name}: the column '{title}' repeats an option. Remove it.")
    first = min(columns, default=0)
    if len(columns) < 2 or first > 1 or max(columns) != first + len(columns) - 1:
        raise UserError(
            f"{name} needs a column for each option, with no gaps: 'option A', 'option B'... "
            "or 'option 1', 'option 2'..."
        )
    return dict(sorted(columns.items()))


def _check_width(cells: list[str], header: list[str], where: str) -> None:
    """A stray or missing separator shifts a row's cells. The first column may be a row number."""
    pairs = itertools.zip_longest(header[1:], cells[1:])
    if any(cell and not title for title, cell in pairs):
        raise UserError(
            f"{where} has a cell under no heading. Put quotes around any text that holds the "
            "separator."
        )
    if any(header[len(cells) :]):
        raise UserError(
            f"{where} has fewer cells than the header. Check for a quote that is not closed, "
            "and keep the separators around empty cells."
        )


def _first_index(rows: list[dict[str, Any]]) -> int | None:
    """Beside a column "option 1", an answer of 1 could be the first option or the second."""
    pairs = [(row.get("answer", "").removesuffix(".0"), row["choice"]) for row in rows]
    indices = [(answer, len(options)) for answer, options in pairs if answer not in options]
    if any(answer == "0" for answer, _ in indices):
        return 0
    return 1 if any(answer == str(count) for answer, count in indices) else None


def read_csv(text: str, name: str) -> Iterator[Record]:
    (_, titles), *rows = _rows(text, name)
    header = field_names(titles)
    if repeated := [field for field in FIELDS if header.count(field) > 1]:
        raise UserError(f"{name} has two '{repeated[0]}' columns. Remove one.")
    columns = _option_columns(header, name)
    used = {"", *FIELDS, *(header[column] for column in columns.values())}
    if unused := [title for title in header if title not in used]:
        warn(f"{name}: these columns are not read: {', '.join(unused)}.")

    table: dict[str, dict[str, Any]] = {}
    for where, cells in rows:
        _check_width(cells, header, where)
        options = [cells[column] for column in columns.values()]
        while options and not options[-1]:
            options.pop()
        table[where] = dict(zip(header, cells, strict=False)) | {"choice": options}
    first_index = _first_index(list(table.values())) if min(columns) == 1 else 0
    for where, fields in table.items():
        yield Record.from_fields(where, fields, first_index=first_index)


def read_parquet(content: bytes, name: str) -> Iterator[Record]:
    import pyarrow.parquet  # Slow to import.

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
            raise UserError(f"{name} unpacks to over the limit of {MAX_FILE_BYTES:,} bytes.")
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is not a readable Parquet file: {error}") from None
    names = field_names(rows[0] if rows else ())
    for number, row in enumerate(rows, start=1):
        fields = dict(zip(names, row.values(), strict=True))
        yield from entry_records(fields, f"{name}, row {number}")
