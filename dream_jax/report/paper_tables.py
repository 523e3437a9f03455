"""The page's tables, as LaTeX and CSV for a paper."""

from collections.abc import Iterator
from typing import Any

from dream_jax.evaluation.statistics import LEVEL
from dream_jax.evaluation.text_tables import Number, Rows, table_files

_DIVISIONS = ("by_type", "by_turns", "by_target", "by_distractor")
_NAMES = ("accuracy", "significance", *_DIVISIONS, "calibration")
FILES = [f"{name}.{kind}" for name in _NAMES for kind in ("tex", "csv")]

_INTERVAL = ("95% low", "95% high")
_SPREAD = "Accuracy (%) is the mean over seeds, with their standard deviation if there are several."
_TEST = (
    f"p < {LEVEL} in an exact test that is paired over dialogues, with Holm's correction for\n"
    "all pairs. The test and the 95% interval allow for the choice of questions, not of seeds."
)

Figures = dict[str, Any]


def written(figures: Figures) -> dict[str, bytes]:
    """The content of each table's file, by its name."""
    made: dict[str, bytes] = {}
    for name, rows, note in _tables(figures):
        if len(rows) > 1:
            filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {""}]
            made |= table_files(name, list(zip(*filled, strict=True)), note)
    return made


def _tables(figures: Figures) -> Iterator[tuple[str, Rows, str]]:
    names, overall = figures["names"], figures["overall"]["systems"]
    ranked = sorted(range(len(names)), key=lambda n: -overall[n]["accuracy"])
    pairs, best = figures["comparisons"], names[ranked[0]]
    behind = {pair["worse"] for pair in pairs if pair["better"] == best and pair["significant"]}

    rows: list[Any] = [["System", "Accuracy (%)", *_INTERVAL, "Seeds", "Unseen (%)", "Ties"]]
    for n in ranked:
        unseen, ties = figures["unseen"][n], figures["ties"][n]
        rows.append(
            [
                names[n],
                _accuracy(overall[n], names[n] in behind),
                *map(_points, overall[n]["interval"]),
                Number(len(figures["runs"][n]), form="d") if figures["seeds"] else "",
                _points(unseen["accuracy"]) if unseen else "",
                Number(ties, form=".0f") if any(figures["ties"]) else "",
            ]
        )
    note = f"It is over {figures['questions']:,} questions. A star: behind the first row, at"
    yield "accuracy", rows, f"{_SPREAD}\n{note}\n{_TEST}"

    rows = [["System", "Over", "Lead", *_INTERVAL, "p", "Corrected p"]]
    for pair in pairs:
        lead = Number(100 * pair["difference"], marked=pair["significant"])
        p_values = (Number(pair[key], form=".2g") for key in ("p_value", "p_corrected"))
        interval = map(_points, pair["interval"])
        rows.append([pair["better"], pair["worse"], lead, *interval, *p_values])
    yield "significance", rows, f"A lead is in points of accuracy, over all seeds. A star:\n{_TEST}"

    for key in filter(figures.get, _DIVISIONS):
        rows = [["System", *(f"{each['name']} (n = {each['count']:g})" for each in figures[key])]]
        for n in ranked:
            rows.append([names[n], *(_accuracy(each["systems"][n]) for each in figures[key])])
        yield key, rows, _SPREAD

    rows = [["System", "Confidence (%)", "Accuracy (%)", "Error"]]
    for n in ranked:
        if found := figures["calibration"].get(names[n]):
            confidence, error = _points(found["confidence"]), _points(found["error"])
            rows.append([names[n], confidence, _accuracy(overall[n]), error])
    yield "calibration", rows, f"{_SPREAD}\nThe error is the expected calibration error, in points."


def _points(share: float) -> Number:
    return Number(100 * share)


def _accuracy(result: Figures, marked: bool = False) -> Number:
    deviation = result["deviation"]
    return Number(100 * result["accuracy"], deviation and 100 * deviation, marked)
