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
from dream_jax.evaluation.tables import Cell, Number
from dream_jax.report import page_tables, plots
from dream_jax.report.analysis import analyse, question_groups
from dream_jax.report.browser import browser_data
from dream_jax.report.lineup import Lineup
from dream_jax.storage import files, outputs

FORMAT_VERSION = 2

_SCRIPTS = ("parts", "view", "search", "figures", "cards", "questions")  # Each uses those before.


def write_report(
    folders: Sequence[files.PathLike], data: str, split: str, output: files.PathLike
) -> None:
    questions = sources.load_questions(data, split)
    sources.require_answers(questions, data, "A report needs every answer.")
    lineup, page = Lineup.read(folders, split, data_hash(questions)), files.as_path(output)
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {page}.")
    # Those that this report does not make are removed, since they would pass for its own.
    beside = [f"_plots/{name}.{kind}" for name in plots.NAMES for kind in plots.KINDS]
    beside += [f"_tables/{name}.{kind}" for name in page_tables.NAMES for kind in ("tex", "csv")]
    made: dict[str, outputs.Content] = dict.fromkeys([*beside, ".json", page.suffix])
    outputs.reserve(page.parent, "report", [page.stem + ending for ending in made])

    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    groups = question_groups(questions, annotations)
    comparison = compare(lineup.systems, every_pair=True)
    figures = analyse(lineup, comparison, questions, groups, len(annotations))
    shown = figures | figures["systems"]  # The figures of single runs are left to the JSON file.
    drawn, tables = plots.draw(shown), page_tables.tables(comparison, shown)
    content = {
        "figures": shown | {"systems": None, "curves": None},
        "tables": {
            name: {"rows": [list(map(_cell, row)) for row in table.rows], "note": table.note}
            for name, table in tables.items()
        },
        "looks": [(each.colour, each.marker) for each in plots.looks(shown["names"]).values()],
        "plots": {name: plot.decode() for name, plot in drawn.items() if name.endswith(".svg")},
        **browser_data(lineup, questions, groups),
    }
    made |= {f"_plots/{name}": plot for name, plot in drawn.items()}
    for name, table in tables.items():
        made |= table.files(f"_tables/{name}")
    made[".json"] = json.dumps(
        {"report_format_version": FORMAT_VERSION} | figures, indent=2, ensure_ascii=False
    )
    made[page.suffix] = _render(content)
    outputs.write(page.parent, "report", {page.stem + end: x for end, x in made.items()})


def _cell(cell: Cell) -> dict[str, object]:
    return {"text": str(cell), "value": cell.value if isinstance(cell, Number) else None}


def _render(content: dict[str, object]) -> str:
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
