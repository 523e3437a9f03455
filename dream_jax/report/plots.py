"""The report's plots, each as SVG for the page and PDF for a paper."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dream_jax.report.analysis import CURVES, Figures

NAMES = ("accuracy", "by_type", "by_turns", "calibration", "curves")
KINDS = ("svg", "pdf")

# The first seven are Okabe and Ito's, which stay distinct under colour blindness. With 21 colours
# and 5 shapes, no pair of them comes twice in 105 systems.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#222222"),
    *("#7b3fc4", "#8c510a", "#e7298a", "#7cae00", "#1b2a80", "#a50f15", "#00c2c2"),
    *("#b5a0f0", "#1d5c2e", "#ff8a70", "#8a8a4a", "#6a1b5d", "#4f6dff", "#cdbb00"),
)
_MARKERS = "os^Dv"
_GREY = "#6e7781"
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "grid.color": "#e6e8eb",
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A system's name is text, dollar signs and all.
    "pdf.fonttype": 42,
}
_LONGEST_NAME = 60
_INCHES_PER_LETTER = 0.072
_MIN_BIN = 10


class Look(NamedTuple):
    """What stands for a system, in every plot and on the page. The paper's have the defaults."""

    label: str
    colour: str = _GREY
    marker: str = "o"
    number: int | None = None

    def plot(self, axes: Axes, x: Any, y: Any, **style: Any) -> None:
        # The page finds a system's lines by this id, to fade those that are not highlighted.
        gid = f"system-{self.number}-{axes.figure.axes.index(axes)}-{len(axes.lines)}"
        style.setdefault("marker", self.marker)
        axes.plot(x, y, color=self.colour, gid=gid, **style)


def looks(names: Sequence[str]) -> dict[str, Look]:
    half, found = _LONGEST_NAME // 2, {}
    for n, name in enumerate(names):
        label = min(name, f"{name[:half]}…{name[-half:]}", key=len)
        found[name] = Look(label, _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)], n)
    return found


def _legend(figure: Figure, systems: Sequence[Look]) -> None:
    """Below the plot. The figure grows by the legend's height, so the plot keeps its own."""
    labels = [each.label for each in systems]
    column = 0.65 + _INCHES_PER_LETTER * max(map(len, labels))
    columns = max(1, int(figure.get_figwidth() / column))
    handles = [Line2D([], [], color=e.colour, marker=e.marker, linestyle="") for e in systems]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.19 * math.ceil(len(labels) / columns))


def _panels(figure: Figure, count: int, lines: int, sharey: bool = False) -> list[Axes]:
    grid = figure.subplots(
        lines, math.ceil(count / lines), sharex=True, sharey=sharey, squeeze=False
    )
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def _in_rows(figures: Figures, key: str, title: str) -> Figure:
    """A panel for each group of questions, with a row for each system and the best on top."""
    look, is_overall = looks(figures["names"]), key == "overall"
    groups = [figures[key]] if is_overall else figures[key]
    rows = [(look[name], [x["systems"][n] for x in groups]) for n, name in enumerate(look)]
    ranks = [each["accuracy"] for each in figures["overall"]["systems"]]
    for name, accuracy in figures["paper"].items() if is_overall else []:
        rows.append((Look(f"{name} (paper)"), [{"accuracy": accuracy, "interval": [accuracy] * 2}]))
        ranks.append(accuracy)
    rows = [rows[n] for n in np.argsort(ranks, kind="stable")]
    seeds = {look[x["system"]]: x["accuracies"] for x in figures["seeds"] if is_overall}

    lines = 2 if len(groups) > 5 else 1
    names_width = max(2, _INCHES_PER_LETTER * max(len(each.label) for each, _ in rows))
    figure = Figure((4.4 + names_width, 0.3 + lines * (0.5 + 0.2 * len(rows))))
    panels = _panels(figure, len(groups), lines, sharey=True)
    for at, (each, results) in enumerate(rows):
        for axes, result in zip(panels, results, strict=True):
            each.plot(axes, result["interval"], [at, at], marker="")
            each.plot(axes, result["accuracy"], at)
        if is_overall:
            own = seeds.get(each, [])
            each.plot(axes, own, [at] * len(own), marker="|", markersize=9, linestyle="")
            end, text = max([*result["interval"], *own]), f"{100 * result['accuracy']:.1f}"
            axes.annotate(text, (end, at), (6, 0), textcoords="offset points", va="center")
    for axes, group in zip(panels, groups, strict=True):
        axes.set_title("" if is_overall else f"{group['name']}\nn = {group['count']:g}", size=8.5)
        axes.set(xmargin=0.1, ylim=(-0.7, len(rows) - 0.3))
        axes.grid(False, axis="y")
    axes.set_yticks(range(len(rows)), [each.label for each, _ in rows])
    axes.xaxis.set_major_locator(MaxNLocator(7 if is_overall else 3, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    figure.supxlabel(title, fontsize=9)
    return figure


def _calibration(figures: Figures) -> Figure:
    figure, look = Figure((6.4, 3.4)), looks(figures["names"])
    axes = figure.subplots()
    axes.plot([20, 100], [20, 100], "--", color=_GREY, linewidth=1)
    for name, result in figures["calibration"].items():
        bins = [each for each in result["bins"] if each["count"] >= _MIN_BIN] or result["bins"]
        look[name].plot(axes, *([100 * x[key] for x in bins] for key in ("confidence", "accuracy")))
    axes.set(xlabel="Confidence in the chosen option (%)", ylabel="Accuracy (%)")
    _legend(figure, [look[name] for name in figures["calibration"]])
    return figure


def _curves(figures: Figures) -> Figure:
    """A line for each seed, in its system's look."""
    systems = zip(looks(figures["names"]).values(), figures["runs"], strict=True)
    curves = figures["curves"]
    logs = [(each, curves[run]) for each, runs in systems for run in runs if run in curves]
    keys = [key for key in CURVES if any(log[key] for _, log in logs)]
    lines = 2 if len(keys) > 3 else 1
    figure = Figure((max(6.4, min(10, 3.4 * len(keys))), 2.7 * lines))
    for axes, key in zip(_panels(figure, len(keys), lines), keys, strict=True):
        # A median leaves out the slow steps that compile or save.
        summary = np.median if key == "tokens_per_second" else np.mean
        for each, log in logs:
            if points := [summary(p, 0) for p in np.array_split(log[key], 40) if len(p)]:
                each.plot(axes, *np.transpose(points), markevery=1 if len(points) < 12 else [-1])
        axes.set(xlabel="Step", ylabel=CURVES[key])
        axes.tick_params(labelbottom=True)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if key.endswith("accuracy"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if key == "tokens_per_second":
            axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
    axes.set_xlim(0, None)
    _legend(figure, list(dict.fromkeys(each for each, _ in logs)))
    return figure


def draw(figures: Figures) -> dict[str, bytes]:
    """The content of each plot file, by its name. `figures` have each system's seeds combined."""
    drawn = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plots = {"accuracy": _in_rows(figures, "overall", "Accuracy (%)")}
        plots["by_turns"] = _in_rows(figures, "by_turns", "Accuracy (%) by turns in the dialogue")
        if figures["by_type"]:
            plots["by_type"] = _in_rows(figures, "by_type", "Accuracy (%) by question type")
        if figures["calibration"]:
            plots["calibration"] = _calibration(figures)
        if any(any(log.values()) for log in figures["curves"].values()):
            plots["curves"] = _curves(figures)
        for name, figure in plots.items():
            for kind in KINDS:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=kind)
                drawn[f"{name}.{kind}"] = buffer.getvalue()
                figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
    return drawn
