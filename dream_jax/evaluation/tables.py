"""One table as Markdown, as LaTeX or for a spreadsheet."""

import calendar
import csv
import io
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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
# What an article's page holds: its width in normal and in small type, and its lines.
_TEXT_EMS, _SMALL_TEXT_EMS, _LINES = 33, 39, 36
_WIDEST_EMS = 12  # Of one column, in a table that must wrap.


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
    names: int = 1  # How many columns at the left say what a row is.

    @classmethod
    def of(cls, records: Sequence[dict[str, Cell]], note: str = "", names: int = 1) -> "Table":
        """From each row's cells by their titles. A column that no row fills is left out."""
        every = dict.fromkeys(title for each in records for title in each)
        titles = [title for title in every if any(each.get(title) for each in records)]
        return cls([titles, *([x.get(key, "") for key in titles] for x in records)], note, names)

    def markdown(self) -> str:
        """The first column is set left, and the others right."""
        cells = [[str(cell).replace("|", r"\|") for cell in row] for row in self.rows]
        left, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        cells.insert(1, ["-" * left, *(":".rjust(width, "-") for width in widths)])
        lines = ([first.ljust(left), *map(str.rjust, rest, widths)] for first, *rest in cells)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def latex(self) -> str:
        """A `tabular` under its note. If that would not fit an article's page, it is set smaller,
        its text wraps, and it goes on in more parts, each with the header and the names."""
        header, *body = self.rows
        columns = [list(map(str, column)) for column in zip(*self.rows, strict=True)]
        widths, size = [max(map(_ems, column)) for column in columns], ""
        if sum(widths) + 1.2 * len(widths) > _TEXT_EMS:
            size = r"\footnotesize\setlength{\tabcolsep}{0.5em}"
            widths = [min(_WIDEST_EMS, max(map(_ems, [*x[0].split(), *x[1:]]))) for x in columns]
        bands = [list(range(self.names))]
        for n in range(self.names, len(columns)):
            if sum(widths[k] + 1 for k in [*bands[-1], n]) > _SMALL_TEXT_EMS:
                bands.append(list(range(self.names)))
            bands[-1].append(n)
        height = max(_ems(cell) / w for x, w in zip(columns, widths, strict=True) for cell in x[1:])
        step = _LINES if height <= 1 else math.ceil(_LINES / 2 / height)  # Wrapping wastes room.
        parts = "\\par\\medskip\n".join(
            _tabular([header, *body[top : top + step]], {n: widths[n] for n in band})
            for band in bands
            for top in range(0, len(body), step)
        )
        notes = textwrap.wrap(f"A table from dream_jax. It needs the booktabs package. {self.note}")
        return "".join(f"% {line}\n" for line in notes) + f"{{{size}%\n{parts}}}\n"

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


def _ems(text: str) -> float:
    """A width that text in LaTeX's own font stays within."""
    narrow, wide = re.findall(r"[.,:;() fijlrt]", text), re.findall(r"[^0-9a-z.,:;() ]|[mw]", text)
    return 0.56 * len(text) - 0.16 * len(narrow) + 0.36 * len(wide) + 0.1


def _tabular(rows: Sequence[Sequence[Cell]], widths: dict[int, float]) -> str:
    """Of the columns that `widths` has."""

    def fitted(cell: Cell, n: int, line: str) -> str:
        if isinstance(cell, Number) or _ems(cell) <= widths[n]:
            return _latex_cell(cell)
        # A path or a setting has no spaces, so it may break at its signs, and if need be anywhere.
        fits = all(_ems(each) <= widths[n] for each in re.findall(r"[^\s_/=]*[_/=]?", cell))
        piece = r"[^_/=]+[_/=]?|." if fits else ".{1,5}"
        words = (re.findall(piece, word) for word in cell.split())
        text = " ".join(r"\allowbreak{}".join(map(_latex_cell, pieces)) for pieces in words)
        ragged = "left" if n else "right"
        return rf"\parbox[{line}]{{{widths[n]:.1f}em}}{{\ragged{ragged}\strut {text}\strut}}"

    lines = [[fitted(x[n], n, "t" if at else "b") for n in widths] for at, x in enumerate(rows)]
    header, *body = (" & ".join(cells) + r" \\" for cells in lines)
    opening = rf"\noindent\begin{{tabular}}{{l{'r' * (len(widths) - 1)}}}"
    closing = "\\bottomrule\n\\end{tabular}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, closing])


def _latex_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", " ".join(cell.split()).translate(_LATEX_ESCAPES))
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", str(cell).removesuffix("*"))
    text = text.replace("±", r"\pm").replace(",", "{,}").replace(" to ", "$ to $")
    # The star overhangs, so the digits stay in line.
    return rf"${text}$\rlap{{$^*$}}" if cell.marked else f"${text}$"


def _parts(title: str, cell: Cell) -> dict[str, Any]:
    if isinstance(cell, str):
        return {title: cell} if cell else {}
    if cell.high is not None:
        stem = title.removesuffix("interval")
        return {f"{stem}low": cell.value, f"{stem}high": cell.high}
    parts = {": spread": cell.spread, ": significant": "*" if cell.marked else None}
    return {title: cell.value} | {title + key: x for key, x in parts.items() if x is not None}


def spreadsheet(rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text stays text, behind an apostrophe where it needs one."""
    file = io.StringIO()
    file.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{x}" if isinstance(x, str) and NOT_TAKEN_AS_TEXT.match(x) else x for x in row]
        for row in rows
    )
    return file.getvalue()
