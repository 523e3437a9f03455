"""Tables for a person to read: in a terminal, as Markdown, or in a spreadsheet."""

import calendar
import csv
import io
import re
from collections.abc import Iterable, Sequence

_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
# What a spreadsheet would run as a formula, or turn into a number, a date or a time: 007, May 3.
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"\s*[=+\-@]|[\t\r]|(?=.*\d)(?:{_MONTHS}|[ap]m|[\W\de])++$|(true|false)$", re.IGNORECASE
)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. The first column is set left, and the others right."""
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spreadsheet(rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text stays text, behind an apostrophe where it needs one."""
    file = io.StringIO()
    file.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{x}" if isinstance(x, str) and _NOT_TAKEN_AS_TEXT.match(x) else x for x in row]
        for row in rows
    )
    return file.getvalue()
