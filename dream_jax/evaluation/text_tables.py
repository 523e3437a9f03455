"""One list of rows as Markdown, as LaTeX or for a spreadsheet. The first row is the header."""

import calendar
import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

LATEX_OPENING = "% A table from dream_jax. It needs the booktabs package."

_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_NO_LETTER = r"[\x00-@\[-`{-\xbf\u2000-\u20cf\uff00-\uff20]"
# What a spreadsheet would run as a formula, or turn into a number, a date or a time: 007, May 3.
# The report's page runs this too, and JavaScript can only forbid backtracking by a lookahead.
NOT_TAKEN_AS_TEXT = re.compile(
    r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|(?:true|false)$"
    rf"|(?=.*[\d\uff10-\uff19])(?=((?:{_MONTHS}|[ap]m|e|{_NO_LETTER})+))\1$",
    re.IGNORECASE,
)
_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_LATEX_NAMES |= {"<": "less", ">": "greater", "|": "bar"}
_LATEX_ESCAPES = str.maketrans(
    {sign: rf"\text{name}{{}}" for sign, name in _LATEX_NAMES.items()}
    | {sign: f"\\{sign}" for sign in "_&%#${}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # The end of the row above would take these.
)


@dataclass(frozen=True)
class Number:
    """A cell that reads `57.6 ± 0.4*`, and that a spreadsheet gets as numbers."""

    value: float
    spread: float | None = None  # Over seeds.
    marked: bool = False  # As significant.
    form: str = "z.1f"

    def __str__(self) -> str:
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        return f"{self.value:{self.form}}{spread}{'*' * self.marked}"


Rows = Sequence[Sequence[str | Number]]


def markdown_table(rows: Rows) -> str:
    """The first column is set left, and the others right."""
    cells = [[str(cell).replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex_table(rows: Rows, note: str = "") -> str:
    """A `tabular` to input. The `note` is a comment above it, with what a caption needs."""
    header, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in rows)
    lines = [LATEX_OPENING, *(f"% {line}" for line in note.splitlines())]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _latex_cell(cell: str | Number) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", " ".join(cell.split()).translate(_LATEX_ESCAPES))
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", str(cell).removesuffix("*"))
    text = text.replace("±", r"\pm").replace(",", "{,}").replace("%", r"\%")
    return f"${text}$" + r"\rlap{$^*$}" * cell.marked  # Overhangs, so the digits stay in line.


def csv_table(rows: Rows) -> str:
    """A column's spreads and marks, if it has any, get columns of their own."""
    columns: list[list[str | float]] = []
    for title, *cells in zip(*rows, strict=True):
        columns.append([title, *(x.value if isinstance(x, Number) else x for x in cells)])
        spreads = [x.spread if isinstance(x, Number) else None for x in cells]
        if any(x is not None for x in spreads):
            columns.append([f"{title}: spread", *("" if x is None else x for x in spreads)])
        marks = ["*" * (isinstance(x, Number) and x.marked) for x in cells]
        if any(marks):
            columns.append([f"{title}: significant", *marks])
    return spreadsheet(zip(*columns, strict=True))


def table_files(name: str, rows: Rows, note: str) -> dict[str, bytes]:
    """The content of a table's two files, by their names."""
    tex, sheet = latex_table(rows, note), csv_table(rows)
    return {f"{name}.tex": tex.encode(), f"{name}.csv": sheet.encode()}


def spreadsheet(rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text stays text, behind an apostrophe where it needs one."""
    file = io.StringIO()
    file.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{x}" if isinstance(x, str) and NOT_TAKEN_AS_TEXT.match(x) else x for x in row]
        for row in rows
    )
    return file.getvalue()
