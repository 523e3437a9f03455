"""The report's plots, each as SVG for the page and PDF for a paper."""

import io
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

# Okabe and Ito's palette, which stays distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_GREY = "#6e7781"
_MIN_BIN = 10
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "grid.color": "#e6e8eb",
    "text.parse_math": False,  # A system's name is text, dollar signs and all.
    "pdf.fonttype": 42,
}


def colours(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(_COLOURS)))


def _figure(height: float, width: float = 6.4) -> Figure:
    return Figure((width, height), layout="constrained")


def _legend(figure: Figure, colour: dict[str, str]) -> None:
    columns = max(1, 80 // (max(map(len, colour)) + 8))  # As many as fit the width.
    handles = [Line2D([], [], color=each, marker="o", linestyle="") for each in colour.values()]
    figure.legend(handles, list(colour), loc="outside lower center", ncols=columns, frameon=False)


def _point(axes: Axes, at: float, result: dict[str, Any], colour: str, upright: bool) -> None:
    ends = ([at, at], result["interval"]) if upright else (result["interval"], [at, at])
    axes.plot(*ends, color=colour, linewidth=1.2)
    axes.plot(*(at, result["accuracy"])[:: 1 if upright else -1], "o", color=colour, markersize=4.5)


def _overall(figures: dict[str, Any]) -> Figure:
    colour = colours(figures["names"])
    rows = [(n, r, colour[n]) for n, r in zip(colour, figures["overall"]["systems"], strict=True)]
    for name, accuracy in figures["paper"].items():
        rows.append((f"{name} (paper)", {"accuracy": accuracy, "interval": [accuracy] * 2}, _GREY))
    rows.sort(key=lambda row: row[1]["accuracy"])
    figure = _figure(0.8 + 0.21 * len(rows))
    axes = figure.subplots()
    for at, (_, result, shade) in enumerate(rows):
        _point(axes, at, result, shade, upright=False)
        where = result["interval"][1], at
        label = f"{100 * result['accuracy']:.1f}"
        axes.annotate(label, where, (6, 0), textcoords="offset points", va="center", color=shade)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    for tick, (_, _, shade) in zip(axes.get_yticklabels(), rows, strict=True):
        tick.set(color=shade, fontweight="normal" if shade == _GREY else "bold")
    axes.set(xlabel="Accuracy", ylim=(-0.7, len(rows) - 0.3), xmargin=0.08)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="x")
    return figure


def _grouped(groups: list[dict[str, Any]], names: list[str], title: str) -> Figure:
    figure, colour = _figure(3.1), colours(names)
    axes = figure.subplots()
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * 0.62 / len(names)
    for at, group in enumerate(groups):
        for offset, result, shade in zip(offsets, group["systems"], colour.values(), strict=True):
            _point(axes, at + offset, result, shade, upright=True)
    labels = [
        "\n".join([*each["name"].split(), f"n = {math.floor(each['count'] + 0.5)}"])
        for each in groups
    ]
    axes.set_xticks(range(len(groups)), labels, fontsize=7.5 if len(groups) > 6 else 9)
    axes.set(xlabel=title, ylabel="Accuracy", xlim=(-0.5, len(groups) - 0.5))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")
    _legend(figure, colour)
    return figure


def _calibration(figures: dict[str, Any]) -> Figure:
    figure, colour = _figure(3.3), colours(figures["names"])
    axes = figure.subplots()
    axes.plot([0.2, 1], [0.2, 1], "--", color=_GREY, linewidth=1)
    for name, result in figures["calibration"].items():
        bins = [each for each in result["bins"] if each["count"] >= _MIN_BIN] or result["bins"]
        points = [[each[key] for each in bins] for key in ("confidence", "accuracy")]
        axes.plot(*points, "o-", color=colour[name], markersize=4.5, linewidth=1.2)
    axes.set(xlabel="Confidence in the chosen option", ylabel="Accuracy")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid()
    _legend(figure, {name: colour[name] for name in figures["calibration"]})
    return figure


def _curves(figures: dict[str, Any]) -> Figure:
    figure, colour = _figure(2.8), colours(figures["names"])
    left, right = figure.subplots(1, 2)
    for name, curves in figures["curves"].items():
        means = [part.mean(0) for part in np.array_split(curves["loss"], 40) if len(part)]
        left.plot(*np.transpose(means), color=colour[name], linewidth=1.2)
        dev = np.reshape(curves["dev_accuracy"], (-1, 2)).T
        right.plot(*dev, "o-", color=colour[name], markersize=4.5, linewidth=1.2)
    for axes, label in ((left, "Training loss"), (right, "Dev accuracy during the run")):
        axes.set(xlabel="Step", ylabel=label, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid()
    right.yaxis.set_major_formatter(PercentFormatter(1, 0))
    _legend(figure, {name: colour[name] for name in figures["curves"]})
    return figure


def _all_plots(figures: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    yield "accuracy", _overall(figures)
    for key, title in (("by_type", "Question type"), ("by_turns", "Turns in the dialogue")):
        if figures[key]:
            yield key, _grouped(figures[key], figures["names"], title)
    if figures["calibration"]:
        yield "calibration", _calibration(figures)
    if figures["curves"]:
        yield "curves", _curves(figures)


def draw(figures: dict[str, Any]) -> dict[str, bytes]:
    """The content of each plot file, by its name."""
    drawn = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _all_plots(figures):
            for kind in ("svg", "pdf"):
                figure.savefig(buffer := io.BytesIO(), format=kind)
                drawn[f"{name}.{kind}"] = buffer.getvalue()
    return drawn
