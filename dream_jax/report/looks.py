"""The colour and shape that stand for a system, in every plot and on the page."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# The first seven are Okabe and Ito's, which stay distinct under colour blindness. With 21 colours
# and 5 shapes, no pair of them comes twice in 105 systems.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#222222"),
    *("#7b3fc4", "#8c510a", "#e7298a", "#7cae00", "#1b2a80", "#a50f15", "#00c2c2"),
    *("#b5a0f0", "#1d5c2e", "#ff8a70", "#8a8a4a", "#6a1b5d", "#4f6dff", "#cdbb00"),
)
_SHAPES = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}  # Matplotlib's names, and the page's.
_LONGEST_NAME = 60
_INCHES_PER_LETTER = 0.072

GREY = "#6e7781"
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "grid.color": "#e6e8eb",
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # A system's name is text, dollar signs and all.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Look:
    name: str
    number: int | None = None  # None for a figure from the paper.

    @property
    def colour(self) -> str:
        return GREY if self.number is None else _COLOURS[self.number % len(_COLOURS)]

    @property
    def marker(self) -> str:
        return list(_SHAPES)[(self.number or 0) % len(_SHAPES)]

    @property
    def glyph(self) -> str:
        return _SHAPES[self.marker]

    @property
    def ink(self) -> str:
        return GREY if self.number is None else "#1b1f24"

    @property
    def label(self) -> str:
        half = _LONGEST_NAME // 2
        cut = f"{self.name[:half]}…{self.name[-half:]}"
        return cut if len(cut) < len(self.name) else self.name

    def plot(self, axes: Axes, x: Any, y: Any, **style: Any) -> None:
        # The page finds a system's lines by this id, to fade those that are not highlighted.
        gid = f"system-{self.number}-{axes.figure.axes.index(axes)}-{len(axes.lines)}"
        style = {"color": self.colour, "marker": self.marker, "gid": gid} | style
        axes.plot(x, y, **style)


def assign(names: Sequence[str]) -> dict[str, Look]:
    return {name: Look(name, n) for n, name in enumerate(names)}


def width_with_names(names: Iterable[str], inches: float) -> float:
    """A figure's width that leaves `inches` beside rows with these names."""
    return inches + max(2, _INCHES_PER_LETTER * min(max(map(len, names)), _LONGEST_NAME))


def name_rows(axes: Axes, rows: Sequence[Look]) -> None:
    axes.set_yticks(range(len(rows)), [each.label for each in rows])
    axes.set_ylim(-0.7, len(rows) - 0.3)
    for tick, each in zip(axes.get_yticklabels(), rows, strict=True):
        tick.set_color(each.ink)


def legend(figure: Figure, systems: Sequence[Look]) -> None:
    """Below the plot. The figure grows by the legend's height, so the plot keeps its own."""
    labels = [each.label for each in systems]
    column = 0.65 + _INCHES_PER_LETTER * max(map(len, labels))
    columns = max(1, int(figure.get_figwidth() / column))
    handles = [Line2D([], [], color=e.colour, marker=e.marker, linestyle="") for e in systems]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.19 * math.ceil(len(labels) / columns))
