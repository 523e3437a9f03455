"""A sweep's comparisons, and the figures of sweep.json as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import LEVEL, compare, holm
from dream_jax.evaluation.text_tables import Number, Rows, markdown_table

NOTE = f"""Accuracy (%): the mean and the standard deviation over seeds.
A star marks a difference from the winner on dev with p < {LEVEL}, paired and corrected by Holm."""


def gaps(seeds: Mapping[str, Sequence[Predictions]], reference: str) -> dict[str, Any]:
    """How each other setting differs from one, over all their seeds."""
    share_right = {
        name: np.mean([[row.prediction == row.label for row in each.rows] for each in runs], 0)
        for name, runs in seeds.items()
    }
    best, rows = share_right.pop(reference), seeds[reference][0].rows
    dialogues = [row.dialogue_id for row in rows]
    found = {name: compare(each, best, dialogues) for name, each in share_right.items()}
    corrected = holm([gap.p_value for gap in found.values()])
    return {
        name: gap._replace(p_value=p_value)._asdict()
        for (name, gap), p_value in zip(found.items(), corrected, strict=True)
    }


def summary(result: dict[str, Any]) -> Rows:
    """The table for a paper."""

    def cell(figures: dict[str, Any], gap: dict[str, Any] | None = None) -> str | Number:
        if figures["mean"] is None:
            return "diverged"
        spread = figures["deviation"] and 100 * figures["deviation"]
        return Number(100 * figures["mean"], spread, bool(gap and gap["p_value"] < LEVEL))

    rows: list[list[str | Number]] = [["Setting", "Dev", "Test"]]
    for each in result["settings"]:
        test = cell(result["test"]) if result["test"] and each["folder"] == result["winner"] else ""
        rows.append([_title(each), cell(each["dev"], each["from_winner"]), test])
    return rows if result["test"] else [row[:2] for row in rows]


def _title(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting["values"].items()) or "base"


def render(result: dict[str, Any]) -> str:
    columns = [*(f"Seed {seed}" for seed in result["seeds"]), "Mean", "Spread"]
    dev = [["Setting", *columns, "From the winner", "95% interval", "p"]]
    winner = None
    for setting in result["settings"]:
        paired = ["", "", ""]
        if setting["folder"] == result["winner"]:
            winner, paired[0] = _title(setting), "winner"
        elif gap := setting["from_winner"]:
            interval = " to ".join(map(_points, gap["interval"]))
            paired = [_points(gap["difference"]), interval, f"{gap['p_value']:.2g}"]
        dev.append([_title(setting), *_cells(setting["dev"]), *paired])

    count = max(setting["dev"]["questions"] or 0 for setting in result["settings"])
    parts = [
        f"# Sweep of {result['name']} on {result['data']}",
        f"## Dev accuracy (%) on {count:,} questions",
        markdown_table(dev),
        "The spread is the standard deviation over seeds. The interval and p are paired over\n"
        "dialogues, and p is corrected for the number of settings. Both hold for these seeds: a\n"
        "difference within the spread may not survive others.",
    ]
    if any(step for setting in result["settings"] for step in setting["dev"]["steps"]):
        parts.append("Each run is scored at its best step on dev, which stands in brackets.")
    if not winner:
        parts.append("Every setting has a seed that diverged, so none wins.")
    if winner and (test := result["test"]):
        table = markdown_table([["Setting", *columns], [winner, *_cells(test)]])
        parts += [f"## Test accuracy (%) on {test['questions']:,} questions", table]
    else:
        parts.append("This sweep has no test accuracy. --test scores the winner on test.")
    if earlier := result["tested_before"]:
        parts.append(f"Test has been scored in this folder before, for {', '.join(earlier)}.")
    return "\n\n".join(parts) + "\n"


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def _cells(figures: dict[str, Any]) -> list[str]:
    def percent(value: float | None, missing: str) -> str:
        return missing if value is None else f"{100 * value:.1f}"

    seeds = [
        percent(accuracy, "diverged") + (f" (step {step})" if step else "")
        for accuracy, step in zip(figures["accuracies"], figures["steps"], strict=True)
    ]
    return [*seeds, percent(figures["mean"], ""), percent(figures["deviation"], "")]
