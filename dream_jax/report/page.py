"""Writes the report: one page that needs no other file, and its plots and tables beside it."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template

from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.comparison import compare
from dream_jax.evaluation.tables import Table
from dream_jax.report import page_tables, plots
from dream_jax.report.analysis import analyse, groups_of
from dream_jax.report.browser import browser_data
from dream_jax.report.lineup import lineups
from dream_jax.storage import files, outputs

FORMAT_VERSION = 2

_SCRIPTS = ("parts", "view", "search", "figures", "cards", "questions")  # Each uses those before.


def write_report(
    folders: Sequence[files.PathLike], data: str, split: str, output: files.PathLike
) -> None:
    page, questions = files.as_path(output), sources.load_questions(data, split)
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {page}.")
    sources.require_answers(questions, data, "A report needs every answer.")
    (systems,) = lineups(folders, {data_hash(questions): split}).values()
    first = compare(systems, every_pair=True)
    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    groups = groups_of(questions, annotations)

    # Those that this report does not make are removed, since they would pass for its own.
    beside = [f"_plots/{name}.{kind}" for name in plots.NAMES for kind in plots.KINDS]
    beside += [f"_tables/{name}.{kind}" for name in page_tables.NAMES for kind in ("tex", "csv")]
    made: dict[str, outputs.Content] = dict.fromkeys([*beside, ".json", page.suffix])
    outputs.reserve(page.parent, "report", [page.stem + ending for ending in made])

    figures = {"report_format_version": FORMAT_VERSION}
    figures |= analyse(first, questions, groups, len(annotations))
    shown = figures | figures["systems"]  # The figures of single runs are left to the JSON file.
    drawn, tables = plots.draw(shown), page_tables.tables(first, shown)
    made |= {f"_plots/{name}": plot for name, plot in drawn.items()}
    for name, table in tables.items():
        made |= table.files(f"_tables/{name}")
    made[".json"] = json.dumps(figures, indent=2, ensure_ascii=False)
    made[page.suffix] = _render(
        figures=shown | dict.fromkeys(["systems", "curves", "comparisons"]),
        tables={name: _on_page(table) for name, table in tables.items()},
        looks=list(plots.looks(shown["names"]).values()),
        plots={name: plot.decode() for name, plot in drawn.items() if name.endswith(".svg")},
        members=groups,
        **browser_data(first.runs, questions),
    )
    outputs.write(page.parent, "report", {page.stem + end: x for end, x in made.items()})


def _on_page(table: Table) -> dict[str, object]:
    rows = [[{"text": str(x), "value": getattr(x, "value", None)} for x in y] for y in table.rows]
    return {"rows": rows, "note": table.note}


def _render(**content: object) -> str:
    def read(suffix: str) -> str:
        return Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")

    script = "\n".join(['"use strict";', *(read(f".{name}.js") for name in _SCRIPTS)])
    return Template(read(".html")).substitute(
        css=read(".css"),
        script=script,
        # The page's policy lets this one script run, and nothing be fetched.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" left, no text can close the element that holds the data.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )
