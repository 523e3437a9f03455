"""The report's tables, which the page, LaTeX and CSV all show."""

from dream_jax.evaluation.comparison import TEST, Comparison, between, percent
from dream_jax.evaluation.question_types import CONFUSING_DEFINITION
from dream_jax.evaluation.tables import Cell, Number, Table
from dream_jax.report.analysis import Figures

_NOTES = {
    "significance": f"A lead is in points of accuracy. A star marks {TEST}",
    "by_type": "Accuracy (%) on the annotated questions, pooling the annotators. A question can "
    "have several types.",
    "by_turns": "Accuracy (%) by the number of turns.",
    "by_target": "Accuracy (%) with and without a target speaker: the one whom the question names.",
    "by_distractor": f"Accuracy (%) by confusing distractor. {CONFUSING_DEFINITION}",
    "calibration": "Confidence is the probability of the chosen option. The error is its mean gap "
    "from the accuracy, over ten bins of confidence.",
    "speed": "Speeds are medians over the steps. Fill is the share of a batch that is not padding, "
    "and MFU the share of the device's peak arithmetic.",
}
NAMES = ("accuracy", *_NOTES)

Row = dict[str, Cell]


def tables(comparison: Comparison, figures: Figures) -> dict[str, Table]:
    """`figures` are those of the systems, with their seeds combined."""
    ranked = comparison.ranked
    rows = {
        "significance": list(map(_pair, figures["comparisons"])),
        "calibration": [
            {"System": name, "Confidence (%)": percent(found["confidence"])}
            | {"Accuracy (%)": percent(comparison.standings[name].mean)}
            | {"Error (points)": percent(found["error"])}
            for name in ranked
            if (found := figures["calibration"].get(name))
        ],
        "speed": [
            _speed(name, figures["speed"][name]) for name in ranked if name in figures["speed"]
        ],
        **{key: _by_group(key, figures, ranked) for key in _NOTES if key.startswith("by_")},
    }
    return {"accuracy": comparison.table(order=ranked, without="Each seed")} | {
        key: Table.of(held, _NOTES[key]) for key, held in rows.items() if held
    }


def _pair(pair: Figures) -> Row:
    return {
        "System": pair["better"],
        "Over": pair["worse"],
        "Lead": percent(pair["difference"], marked=pair["significant"]),
        "95% interval": between(pair["interval"]),
        "p": Number(pair["p_value"], form=".2g"),
        "Corrected p": Number(pair["p_corrected"], form=".2g"),
    }


def _by_group(key: str, figures: Figures, ranked: list[str]) -> list[Row]:
    groups = {f"{group['name']} (n = {group['count']:g})": group for group in figures[key]}
    rows: list[Row] = []
    for name in ranked if groups else []:
        own = {title: x["systems"][figures["names"].index(name)] for title, x in groups.items()}
        cells = {title: percent(x["accuracy"], x["deviation"]) for title, x in own.items()}
        rows.append({"System": name, **cells})
    for name, published in figures["paper_by_type"].items() if rows and key == "by_type" else []:
        cells = {title: percent(published[group["name"]]) for title, group in groups.items()}
        rows.append({"System": f"{name} (paper)", **cells})
    return rows


def _speed(name: str, speed: dict[str, float]) -> Row:
    def number(key: str, form: str = ".1f") -> Cell:
        return Number(speed[key], form=form) if key in speed else ""

    return {
        "System": name,
        "Epochs": number("epoch"),
        "Tokens per second": number("tokens_per_second", ",.0f"),
        "Fill (%)": percent(speed.get("fill")),
        "MFU (%)": percent(speed.get("mfu")),
        "Peak memory (GiB)": number("memory_gib"),
    }
