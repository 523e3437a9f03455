"""The report's plots, each as SVG for the page and PDF for a paper."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from dream_jax.report import looks
from dream_jax.report.looks import GREY, Look

_CREATOR = "dream_jax report"  # In each file's metadata, so that we know our own.
_NAMES = ("accuracy", "by_type", "by_turns", "calibration", "curves")
_KINDS = ("svg", "pdf")
FILES = [f"{name}.{kind}" for name in _NAMES for kind in _KINDS]

_FEW = 7  # Up to here systems stand side by side in a group. More get a named row each.
_MIN_BIN = 10
_CURVES = {
    "loss": "Training loss",
    "dev_loss": "Dev loss",
    "dev_accuracy": "Dev accuracy during the run",
    "tokens_per_second": "Tokens per second",
}

Figures = dict[str, Any]


def _figure(height: float, width: float = 6.4) -> Figure:
    return Figure((width, height), layout="constrained")


def _point(axes: Axes, at: float, result: Figures, look: Look, upright: bool = False) -> None:
    ends = ([at, at], result["interval"]) if upright else (result["interval"], [at, at])
    look.plot(axes, *ends, marker="")
    look.plot(axes, *(at, result["accuracy"])[:: 1 if upright else -1])


def _size(group: Figures) -> str:
    return f"n = {math.floor(group['count'] + 0.5)}"


def _overall(figures: Figures, look: dict[str, Look]) -> Figure:
    rows = list(zip(look.values(), figures["systems"]["overall"]["systems"], strict=True))
    for name, accuracy in figures["paper"].items():
        rows.append((Look(f"{name} (paper)"), {"accuracy": accuracy, "interval": [accuracy] * 2}))
    rows.sort(key=lambda row: row[1]["accuracy"])
    seeds = {each["system"]: each["accuracies"] for each in figures["seeds"]}
    figure = _figure(0.7 + 0.2 * len(rows), looks.width_with_names(look, 4.4))
    axes = figure.subplots()
    for at, (each, result) in enumerate(rows):
        own = seeds.get(each.name, [])
        each.plot(axes, own, [at] * len(own), marker="|", markersize=9, linestyle="")
        _point(axes, at, result, each)
        where, label = (max([*result["interval"], *own]), at), f"{100 * result['accuracy']:.1f}"
        axes.annotate(label, where, (6, 0), textcoords="offset points", va="center", color=each.ink)
    looks.name_rows(axes, [each for each, _ in rows])
    axes.set(xlabel="Accuracy", xmargin=0.1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return figure


def _side_by_side(groups: list[Figures], systems: Sequence[Look], title: str) -> Figure:
    figure = _figure(2.8)
    axes = figure.subplots()
    offsets = (np.arange(len(systems)) - (len(systems) - 1) / 2) * 0.62 / len(systems)
    for at, group in enumerate(groups):
        for offset, result, look in zip(offsets, group["systems"], systems, strict=True):
            _point(axes, at + offset, result, look, upright=True)
    labels = ["\n".join([*each["name"].split(), _size(each)]) for each in groups]
    axes.set_xticks(range(len(groups)), labels, fontsize=7.5 if len(groups) > 6 else 9)
    axes.set(xlabel=title, ylabel="Accuracy", xlim=(-0.5, len(groups) - 0.5))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")
    looks.legend(figure, systems)
    return figure


def _in_rows(groups: list[Figures], overall: Figures, look: dict[str, Look], title: str) -> Figure:
    systems = list(look.values())
    order = sorted(range(len(systems)), key=lambda n: overall["systems"][n]["accuracy"])
    figure = _figure(1.1 + 0.2 * len(systems), looks.width_with_names(look, 9))
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for axes, group in zip(panels, groups, strict=True):
        for at, n in enumerate(order):
            _point(axes, at, group["systems"][n], systems[n])
        axes.set_title(f"{group['name']}\n{_size(group)}", fontsize=8.5)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    looks.name_rows(panels[0], [systems[n] for n in order])
    panels[0].xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10], prune="both"))
    panels[0].xaxis.set_major_formatter(PercentFormatter(1, 0, symbol=""))
    figure.supxlabel(f"Accuracy (%) by {title.lower()}", fontsize=9)
    return figure


def _calibration(figures: Figures, look: dict[str, Look]) -> Figure:
    figure, results = _figure(3.4), figures["systems"]["calibration"]
    axes = figure.subplots()
    axes.plot([0.2, 1], [0.2, 1], "--", color=GREY, linewidth=1)
    for name, result in results.items():
        bins = [each for each in result["bins"] if each["count"] >= _MIN_BIN] or result["bins"]
        look[name].plot(axes, *([each[key] for each in bins] for key in ("confidence", "accuracy")))
    axes.set(xlabel="Confidence in the chosen option", ylabel="Accuracy")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid()
    looks.legend(figure, [look[name] for name in results])
    return figure


def _curves(figures: Figures, look: dict[str, Look]) -> Figure:
    """A line for each seed, in its system's look."""
    systems = zip(look.values(), figures["systems"]["runs"], strict=True)
    logs = [(each, figures["curves"].get(run)) for each, runs in systems for run in runs]
    logs = [(each, log) for each, log in logs if log]
    keys = [key for key in _CURVES if any(log[key] for _, log in logs)]
    columns = 2 if len(keys) == 4 else len(keys)
    figure = _figure(2.7 * len(keys) / columns, max(6.4, 3.4 * len(keys)) if columns != 2 else 10)
    panels = figure.subplots(len(keys) // columns, columns, sharex=True, squeeze=False).flat
    for axes, key in zip(panels, keys, strict=True):
        # A median leaves out the slow steps that compile or save.
        summary = np.median if key == "tokens_per_second" else np.mean
        for each, log in logs:
            if points := [summary(p, 0) for p in np.array_split(log[key], 40) if len(p)]:
                marked = 1 if key.startswith("dev") and len(points) < 12 else [-1]
                each.plot(axes, *np.transpose(points), markevery=marked)
        axes.set(xlabel="Step", ylabel=_CURVES[key])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid()
        if key == "dev_accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if key == "tokens_per_second":
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
    axes.set_xlim(0, None)
    looks.legend(figure, list(dict.fromkeys(each for each, _ in logs)))
    return figure


def _all_plots(figures: Figures) -> Iterator[tuple[str, Figure]]:
    systems = figures["systems"]
    look = looks.assign(systems["names"])
    yield "accuracy", _overall(figures, look)
    for key, title in (("by_type", "Question type"), ("by_turns", "Turns in the dialogue")):
        if systems[key] and len(look) <= _FEW:
            yield key, _side_by_side(systems[key], list(look.values()), title)
        elif systems[key]:
            yield key, _in_rows(systems[key], systems["overall"], look, title)
    if systems["calibration"]:
        yield "calibration", _calibration(figures, look)
    if any(any(log.values()) for log in figures["curves"].values()):
        yield "curves", _curves(figures, look)


def draw(figures: Figures) -> dict[str, bytes]:
    """The content of each plot file, by its name."""
    drawn = {}
    with matplotlib.rc_context(looks.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _all_plots(figures):
            for kind in _KINDS:
                figure.savefig(buffer := io.BytesIO(), format=kind, metadata={"Creator": _CREATOR})
                drawn[f"{name}.{kind}"] = buffer.getvalue()
                figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
    return drawn
