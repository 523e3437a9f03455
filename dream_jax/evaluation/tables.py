"""One table as Markdown, as LaTeX or for a spreadsheet."""

import calendar
import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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
    """A cell that reads `57.6 ± 0.4*` or `55.4 to 59.7`, and that a spreadsheet gets as numbers."""

    value: float
    spread: float | None = None  # Over seeds.
    marked: bool = False  # As significant.
    form: str = "z.1f"
    high: float | None = None  # The other end, if this is an interval.

    def __str__(self) -> str:
        text = f"{self.value:{self.form}}"
        if self.high is not None:
            text += f" to {self.high:{self.form}}"
        if self.spread is not None:
            text += f" ± {self.spread:.1f}"
        return f"{text}*" if self.marked else text


Cell = str | Number


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[Cell]]  # The first is the header.
    note: str = ""  # What a caption needs.

    @classmethod
    def of(cls, records: Sequence[dict[str, Cell]], note: str = "") -> "Table":
        """From each row's cells by their titles. A column that no row fills is left out."""
        titles = [title for title in records[0] if any(each[title] for each in records)]
        return cls([titles, *([each[title] for title in titles] for each in records)], note)

    def markdown(self) -> str:
        """The first column is set left, and the others right."""
        cells = [[str(cell).replace("|", r"\|") for cell in row] for row in self.rows]
        left, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        cells.insert(1, ["-" * left, *(":".rjust(width, "-") for width in widths)])
        lines = ([first.ljust(left), *map(str.rjust, rest, widths)] for first, *rest in cells)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def latex(self) -> str:
        """A `tabular` to input, under its note as a comment."""
        header, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in self.rows)
        lines = ["% A table from dream_jax. It needs the booktabs package."]
        lines += [f"% {line}" for line in textwrap.wrap(self.note, 98)]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(self.rows[0]) - 1)}}}", r"\toprule", header]
        return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def csv(self) -> str:
        """Each number gets a column of its own, and so does a mark."""
        columns = []
        for title, *cells in zip(*self.rows, strict=True):
            parts = [_parts(title, cell) for cell in cells]
            for name in dict.fromkeys(name for each in parts for name in each) or [title]:
                columns.append([name, *(each.get(name, "") for each in parts)])
        return spreadsheet(zip(*columns, strict=True))

    def files(self, name: str) -> dict[str, bytes]:
        return {f"{name}.tex": self.latex().encode(), f"{name}.csv": self.csv().encode()}


def _latex_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", " ".join(cell.split()).translate(_LATEX_ESCAPES))
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", str(cell).removesuffix("*"))
    text = text.replace("±", r"\pm").replace(",", "{,}").replace(" to ", "$ to $")
    # The star overhangs, so the digits stay in line.
    return rf"${text}$\rlap{{$^*$}}" if cell.marked else f"${text}$"


def _parts(title: str, cell: Cell) -> dict[str, str | float]:
    if isinstance(cell, str):
        return {title: cell} if cell else {}
    if cell.high is not None:
        stem = title.removesuffix("interval")
        return {f"{stem}low": cell.value, f"{stem}high": cell.high}
    parts: dict[str, str | float] = {title: cell.value}
    if cell.spread is not None:
        parts[f"{title}: spread"] = cell.spread
    if cell.marked:
        parts[f"{title}: significant"] = "*"
    return parts


def spreadsheet(rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text stays text, behind an apostrophe where it needs one."""
    file = io.StringIO()
    file.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{x}" if isinstance(x, str) and NOT_TAKEN_AS_TEXT.match(x) else x for x in row]
        for row in rows
    )
    return file.getvalue()
