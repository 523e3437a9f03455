"""Reads an Excel workbook's cells as its user sees them, or refuses them by their address."""

import bisect
import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import escape, get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from dream_jax.console import note
from dream_jax.data.cells import MAX_FILE_BYTES, MAX_VALUES, Number, Row, check_size, is_blank
from dream_jax.data.formats import tables
from dream_jax.errors import UserError

MAX_CELLS = 5_000_000

_DAMAGE = zipfile.BadZipFile, zlib.error, OSError, LookupError, ValueError, TypeError, SyntaxError
_HIDDEN = "is in a hidden column. Unhide it, or delete it"
# A number format has up to four sections: for above, below and at zero, and for text.
_SECTION = re.compile(r'(?:^|;)((?:"[^"]*"|[\\_*].|[^;])*)')
_LITERAL = re.compile(  # Text, a currency, a sign, or padding and colours, which show nothing.
    r'"([^"]*)"|\\(.)|\[\$([^-\]]*)(?:-\w{1,4})?\]|([-+$()%: £¥€])'
    r'|[_*].|(?<="-")\?+|\[[A-Za-z]{3,7}\]'
)
_FORMAT = re.compile(
    rf"(?P<before>(?:{_LITERAL.pattern})*)"
    r"(?:(?:(?P<general>(?i:General)|@)|(?P<whole>#,##0|0+)(?:\.(?P<decimals>0+))?)"
    rf"(?P<after>(?:{_LITERAL.pattern})*))?"
)

Grid = dict[int, dict[int, Any]]  # The cells that show something, by row and column.


class _Unreadable(NamedTuple):
    """It is refused only if its column holds a field."""

    stored: Any
    why: str

    def __str__(self) -> str:
        return str(self.stored)


def rows(content: bytes, name: str, field_of: tables.FieldOf) -> Iterator[Row]:
    try:
        package = zipfile.ZipFile(io.BytesIO(content))
        parts = [each for each in package.infolist() if "/media/" not in each.filename]
        check_size(name, sum(each.file_size for each in parts), MAX_FILE_BYTES // 2, "bytes")
        xml = b"".join(map(package.read, parts))
        check_size(name, xml.count(b"</v>") + xml.count(b"</is>"), MAX_CELLS, "filled cells")
        check_size(name, xml.count(b"<") - xml.count(b"</"), MAX_VALUES, "XML elements")
        is_stale = b'fullCalcOnLoad="1"' in xml  # A program wrote it, and left formulas to Excel.
        with warnings.catch_warnings(action="ignore"):  # Of styles and charts that it leaves out.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, rich_text=True)
            visible = (each for each in book.worksheets if each.sheet_state == "visible")
            sheets = {each.title: _grid(each, is_stale, name) for each in visible}
    except _DAMAGE as error:
        raise UserError(
            f"{name} is not a readable workbook: {error}. Save it again as .xlsx, with no password."
        ) from None
    return tables.rows_under_header(_questions(sheets, name, field_of))


def _questions(sheets: dict[str, Grid], name: str, field_of: tables.FieldOf) -> Iterator[Any]:
    """The header and each row after it, on the one sheet that holds questions."""
    tops = [(title, n) for title, grid in sheets.items() for n in [*grid][: tables.MAX_TITLE_ROWS]]
    if not tops:
        return
    headers = [list(sheets[title][n].values()) for title, n in tops]
    title, start = tops[tables.find_header(headers, field_of)]
    grid = sheets[title]
    fields = {column: field_of(str(cell)) for column, cell in grid[start].items()}
    for (other, _), cells in zip(tops, headers, strict=True):
        is_as_wide = len(cells) >= min(4, len(fields))
        if other != title and (is_as_wide or tables.field_count(cells, field_of) > 1):
            raise UserError(
                f"{name} seems to have questions in the sheets {[title, other]}. Save each as its "
                "own file, with a header, or hide the one that has none."
            )
    columns = sorted(set().union(*(row for n, row in grid.items() if n >= start)))
    check_size(name, len(grid) * len(columns), MAX_VALUES, "cells in filled rows and columns")
    for n in (n for n in grid if n >= start):
        for column, cell in grid[n].items():
            if isinstance(cell, _Unreadable):
                is_long_id = fields.get(column) == "dialogue_id" and type(cell.stored) is int
                if fields.get(column) and not is_long_id:
                    raise UserError(f"{name}, cell {get_column_letter(column)}{n}, {cell.why}.")
                grid[n][column] = "" if cell.why == _HIDDEN else cell.stored
        yield f"{name}, row {n}", [grid[n].get(column, "") for column in columns]


class _Parser(WorkSheetParser):
    """openpyxl's own sheets make an object of each empty cell in a merged range, and do not tell
    a formula with no saved value from a blank."""

    is_stale = False

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        is_unsaved = cell["value"] is None and cell["data_type"] != "str"
        is_filler = self.is_stale and cell["value"] == 0  # XlsxWriter saves 0 for every formula.
        if (is_unsaved or is_filler) and element.find(FORMULA_TAG) is not None:
            return cell | {"data_type": "f", "value": ""}
        return cell


def _grid(sheet: Any, is_stale: bool, name: str) -> Grid:
    dates = sheet.parent.epoch, sheet.parent._date_formats, sheet.parent._timedelta_formats
    parser = _Parser(sheet._get_source(), sheet._shared_strings, True, *dates, rich_text=True)
    parser.is_stale = is_stale
    grid: Grid = {}
    characters = 0  # A text is stored once, however many cells repeat it.
    stored = (cell for _, cells in parser.parse() for cell in cells if cell["value"] is not None)
    for cell in stored:
        characters += len(str(cell["value"]))
        check_size(name, characters, MAX_FILE_BYTES, "characters")
        if not is_blank(value := _shown(ReadOnlyCell(sheet, **cell))):
            grid.setdefault(cell["row"], {})[cell["column"]] = value
    numbers, work = sorted(grid), 0
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        left, top, right, bottom = merged.bounds  # One dialogue beside several questions.
        first = {left: grid[top][left]} if left in grid.get(top, {}) else {}
        for n in numbers[bisect.bisect_left(numbers, top) : bisect.bisect(numbers, bottom)]:
            work += 1 + len(grid[n])
            check_size(name, work, MAX_VALUES, "merged cells")
            grid[n] = {k: x for k, x in grid[n].items() if not left <= k <= right} | first
    spans = [x for x in parser.column_dimensions.values() if _is_hidden(x)]
    columns = set().union(*grid.values())
    hidden = {n for n in columns if any(int(x["min"]) <= n <= int(x["max"]) for x in spans)}
    for row in grid.values():
        row |= {column: _Unreadable(row[column], _HIDDEN) for column in row.keys() & hidden}
    visible = {n: grid[n] for n in numbers if not _is_hidden(parser.row_dimensions.get(str(n), {}))}
    if len(visible) < len(grid):
        note(f"{name}: {len(grid) - len(visible):,} hidden rows of '{sheet.title}' are left out.")
    return visible


def _is_hidden(dimension: dict[str, str]) -> bool:
    size = dimension.get("ht") or dimension.get("width") or 1
    return dimension.get("hidden") in ("1", "true") or float(size) == 0


def _shown(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "f":
        return _Unreadable("", "is a formula with no saved value. Save it in Excel, or type it in")
    if cell.data_type == "e":
        return _Unreadable(value, f"shows the error {value}. Mend its formula, or type its value")
    runs = value if isinstance(value, list) else [value]
    if isinstance(value, str | list):
        value = escape.unescape(str(value))
    for run in runs:
        font = getattr(run, "font", cell.font)
        is_shifted = font.vertAlign in ("superscript", "subscript")
        if (font.strike or is_shifted) and str(run).strip() not in ("", "st", "nd", "rd", "th"):
            why = "has raised, lowered or struck-out text. Write it plainly, as in 10² or 10^2"
            return _Unreadable(value, why)
    # The formats that openpyxl lacks are other countries' dates, which it would take for General.
    is_foreign = cell.number_format == "General" and 0 < cell.style_array.numFmtId < 164
    if (text := _formatted(value, "date" if is_foreign else cell.number_format)) is None:
        why = "is a date, a long number or in a rare format, which we cannot show as Excel does"
        return _Unreadable(value, f"{why}. Type it after an apostrophe, or save as CSV UTF-8")
    if type(value) in (int, float) and text.strip():  # Plug-ins get the number itself.
        return value if text == str(value) else Number(value, text.strip())
    return text.strip()


def _formatted(value: Any, form: str) -> str | None:
    """None for what follows the reader's locale or the column's width, and for rare formats."""
    sections = _SECTION.findall(form)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return _filled(sections[-1], value) if sections[3:] or "@" in sections[-1] else value
    if isinstance(value, datetime.time) and sections[0] in ("h:mm", "hh:mm"):
        return f"{value.hour:0{sections[0].count('h')}}:{value:%M}"
    if not isinstance(value, int | float):
        return None
    size = Decimal(f"{abs(value):.15g}")  # Excel keeps 15 digits.
    own = sections[:1] + [each for each in sections[1:3] if "@" not in each]
    text = _filled(own[2] if value == 0 and own[2:] else own[0], size)
    if value >= 0 or text is None:
        return text
    negative = _filled(own[1], size) if own[1:] else f"-{text}"
    # Its sign may be only a colour, or be lost in rounding.
    return None if text in (negative, _filled(own[0], Decimal(0))) else negative


def _filled(section: str, value: str | Decimal) -> str | None:
    if not (match := _FORMAT.fullmatch(section)):
        return None
    before, after = (_LITERAL.findall(match[side] or "") for side in ("before", "after"))
    text = value if match["general"] else ""
    if isinstance(value, Decimal):
        value = value.scaleb(2 * sum(sign == "%" for *_, sign in before + after))
        text = f"{value:f}" if match["general"] else ""
        if len(text) > 11:  # General would show as many digits as its column has room for.
            return None
        if whole := match["whole"]:
            places = len(match["decimals"] or "")
            rounded = value.scaleb(places).to_integral_value(ROUND_HALF_UP).scaleb(-places)
            width = len(whole) + len(f".{match['decimals']}") if places else len(whole)
            text = f"{rounded:,.{places}f}" if "," in whole else f"{rounded:0{width}.{places}f}"
    return "".join([*map("".join, before), str(text), *map("".join, after)])
