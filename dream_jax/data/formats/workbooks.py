"""Reads an Excel workbook's cells as its user sees them."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from dream_jax.data.cells import MAX_FILE_BYTES, MAX_VALUES, Number, Row, check_size
from dream_jax.data.formats import tables
from dream_jax.errors import UserError

_PLAIN_NUMBER = re.compile(r"(\$?)(#,##)?0(?:\.(0+))?(%?)")


def rows(content: bytes, name: str, field_of: tables.FieldOf) -> Iterator[Row]:
    try:
        unpacked = sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_size(name, unpacked, MAX_FILE_BYTES // 8, "bytes")  # Each cell becomes an object.
        with warnings.catch_warnings(action="ignore"):  # Of styles and charts that it leaves out.
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise UserError(
            f"{name} is not a readable workbook: {error}. Save it again as .xlsx, with no password."
        ) from None
    shown = {s.title: _cells(s, name) for s in book.worksheets if s.sheet_state == "visible"}
    titles = [title for title, cells in shown.items() if _has_header(cells, field_of)]
    if len(titles) > 1:
        raise UserError(f"{name} has questions in the sheets {titles}. Save each as its own file.")
    cells = shown[titles[0]] if titles else next(iter(shown.values()), [])
    start = tables.find_header(cells[: tables.MAX_TITLE_ROWS] or [[]], field_of)
    table = [(f"{name}, row {n}", row) for n, row in enumerate(cells, start=1) if n > start]
    return tables.rows_under_header(table)


def _has_header(cells: list[list[Any]], field_of: tables.FieldOf) -> bool:
    return any(tables.field_count(row, field_of) > 1 for row in cells[: tables.MAX_TITLE_ROWS])


def _cells(sheet: Any, name: str) -> list[list[Any]]:
    check_size(name, sheet.max_row * sheet.max_column, MAX_VALUES // 4, "cells")
    cells = [list(map(_shown, row)) for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # One dialogue beside several questions.
        for row in cells[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = cells[merged.min_row - 1][merged.min_col - 1]
    return cells


def _shown(cell: Any) -> Any:
    """A sheet stores 50% as 0.5, and 10:30 as a time. Rarer formats get no spelling."""
    value = cell.value
    if value is None or isinstance(value, str):
        return unescape(value or "").strip()
    form = re.sub(r'["\\]|_.|;.*', "", cell.number_format)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.time) and form in ("h:mm", "hh:mm"):
        return f"{value.hour:0{form.count('h')}}:{value:%M}"
    if not isinstance(value, int | float) or form in ("General", "@"):
        return value
    if not (match := _PLAIN_NUMBER.fullmatch(form)):
        return Number(value, "")
    unit, grouped, decimals, percent = match.groups("")
    exact = Decimal(str(value)).scaleb(2 * bool(percent) + len(decimals))
    rounded = exact.to_integral_value(ROUND_HALF_UP).scaleb(-len(decimals))
    return Number(value, f"{unit}{rounded:{',' * bool(grouped)}.{len(decimals)}f}{percent}")
