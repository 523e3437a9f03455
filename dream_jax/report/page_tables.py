"""The report's tables, which the page, LaTeX and CSV all show."""

from collections import defaultdict
from collections.abc import Mapping

from dream_jax.evaluation.comparison import SPREAD, TEST, Comparison, between, one_or_each, percent
from dream_jax.evaluation.paper import CONFUSING_DEFINITION
from dream_jax.evaluation.tables import Cell, Number, Table
from dream_jax.report.analysis import Figures

_NOTES = {
    "overview": f"Accuracy (%). {SPREAD} A star marks a gap from a set's best with {TEST}",
    "significance": f"A lead is in points of accuracy. A star marks {TEST}",
    "by_type": "Accuracy (%) by type. A question can have several, and annotators are pooled.",
    "by_turns": "Accuracy (%) by the number of turns.",
    "by_target": "Accuracy (%) with and without a target speaker, whom the question mentions.",
    "by_distractor": f"Accuracy (%) by confusing distractor. {CONFUSING_DEFINITION}",
    "by_column": "Accuracy (%) by a column of the data.",
    "calibration": "Confidence is the probability of the chosen option. The error is its mean gap "
    "from the accuracy, over ten bins of confidence.",
    "speed": "Speeds are medians over the steps. Fill is the share of a batch that is not padding, "
    "and MFU the share of the device's peak arithmetic.",
}
NAMES = ("accuracy", *_NOTES)
_SPEEDS = {  # Each column's title, scale and form.
    "epoch": ("Epochs", 1, ".1f"),
    "tokens_per_second": ("Tokens per second", 1, ",.0f"),
    "fill": ("Fill (%)", 100, ".1f"),
    "mfu": ("MFU (%)", 100, ".1f"),
    "memory_gib": ("Peak memory (GiB)", 1, ".1f"),
}


def tables(sets: Mapping[str, Comparison], figures: Figures) -> dict[str, Table]:
    """`figures` are of the first set, with each system's seeds combined."""
    first, *others = sets.values()
    rows: dict[str, dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for name in dict.fromkeys(name for each in sets.values() for name in each.ranked if others):
        cells = {title: each.cells(name) for title, each in sets.items() if name in each.runs}
        rows["overview"][name] = {x: cells[x]["Accuracy (%)"] if x in cells else "" for x in sets}
        seen = [each["Trained on"] for each in cells.values()]
        rows["overview"][name]["Trained on"] = one_or_each(seen, " / ")

    for name in first.ranked:
        n = figures["names"].index(name)
        for key in (key for key in _NOTES if key.startswith("by_")):
            for group in figures[key]:
                own = group["systems"][n]
                rows[key][name][_title(group)] = percent(own["accuracy"], own["deviation"])
        if found := figures["calibration"].get(name):
            shares = found["confidence"], first.standings[name].mean, found["error"]
            titles = "Confidence (%)", "Accuracy (%)", "Error (points)"
            rows["calibration"][name] = dict(zip(titles, map(percent, shares), strict=True))
        for key, value in figures["speed"].get(name, {}).items():
            title, scale, form = _SPEEDS[key]
            rows["speed"][name][title] = Number(scale * value, form=form)
    for name, published in figures["paper_by_type"].items():
        for group in figures["by_type"]:
            rows["by_type"][f"{name} (paper)"][_title(group)] = percent(published[group["name"]])

    records = {key: [{"System": x, **held[x]} for x in held] for key, held in rows.items()}
    records["significance"] = [
        {"System": a, "Over": b, "Lead": percent(gap.difference, marked=gap.significant)}
        | {"95% interval": between(gap.interval), "p": Number(gap.uncorrected, form=".2g")}
        | {"Corrected p": Number(gap.p_value, form=".2g")}
        for (a, b), gap in first.pairs.items()
    ]
    counts = [own.trained_on for each in sets.values() for own in each.standings.values()]
    most = (
        "unknown for some systems" if None in counts else f"up to {max(x or 0 for x in counts):,}"
    )
    notes = {key: f"{note} Questions trained on: {most}." for key, note in _NOTES.items()}
    return {"accuracy": first.table("System", first.ranked, without="Each seed")} | {
        key: Table.of(held, notes[key], names=2 if key == "significance" else 1)
        for key, held in records.items()
        if held
    }


def _title(group: Figures) -> str:
    return f"{group['name']} (n = {group['count']:g})"
