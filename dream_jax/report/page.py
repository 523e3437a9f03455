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
from dream_jax.report.analysis import Figures, analyse, groups_of
from dream_jax.report.browser import browser_data
from dream_jax.report.lineup import lineups
from dream_jax.storage import files, outputs

FORMAT_VERSION = 2

_SCRIPTS = ("parts", "view", "search", "figures", "cards", "questions")  # Each uses those before.


def write_report(
    folders: Sequence[files.PathLike],
    sets: Sequence[tuple[str, str]],
    output: files.PathLike,
    group_by: str = "",
) -> None:
    """Each of `sets` is a data set and a split. The overview has all, and the rest the first."""
    page, titles, splits, compared = files.as_path(output), {}, {}, {}
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {page}.")
    loaded = [sources.load_questions(data, split) for data, split in sets]
    for (data, split), questions in zip(sets, loaded, strict=True):
        sources.require_answers(questions, data, "A report needs every answer.")
        key = data_hash(questions)
        titles[key], splits[key] = (
            f"{data} {split}" if sources.available_splits(data) else data,
            split,
        )
    for key, systems in lineups(folders, splits).items():
        if not systems:
            raise UserError(f"None of --predictions was scored on {titles[key]}. Evaluate some.")
        compared[titles[key]] = compare(systems, every_pair=True)
    (data, split), questions, first = sets[0], loaded[0], next(iter(compared.values()))
    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    groups = groups_of(questions, annotations, group_by)

    # Those that this report does not make are removed, since they would pass for its own.
    beside = [f"_plots/{name}.{kind}" for name in plots.NAMES for kind in plots.KINDS]
    beside += [f"_tables/{name}.{kind}" for name in page_tables.NAMES for kind in ("tex", "csv")]
    made: dict[str, outputs.Content] = dict.fromkeys([*beside, ".json", page.suffix])
    outputs.reserve(page.parent, "report", [page.stem + ending for ending in made])

    about = {"report_format_version": FORMAT_VERSION, "group_by": group_by}
    figures: Figures = about | analyse(first, questions, groups, len(annotations))
    figures["overview"] = {title: each.standings for title, each in compared.items()}
    shown = figures | figures["systems"]  # The figures of single runs are left to the JSON file.
    drawn, tables = plots.draw(shown), page_tables.tables(compared, shown)
    made |= {f"_plots/{name}": plot for name, plot in drawn.items()}
    for name, table in tables.items():
        made |= table.files(f"_tables/{name}")
    made[".json"] = json.dumps(figures, indent=2, ensure_ascii=False, default=vars)
    made[page.suffix] = _render(
        figures=shown | dict.fromkeys(["systems", "curves", "overview", "comparisons"]),
        tables={name: _on_page(table) for name, table in tables.items()},
        looks=list(plots.looks(shown["names"]).values()),
        plots={name: plot.decode() for name, plot in drawn.items() if name.endswith(".svg")},
        members=groups,
        **browser_data(first.runs, questions),
    )
    outputs.write(page.parent, "report", {page.stem + end: x for end, x in made.items()})


def _on_page(table: Table) -> dict[str, object]:
    rows = [[{"text": str(x), "value": getattr(x, "value", None)} for x in y] for y in table.rows]
    return {"rows": rows, "note": table.note, "tex": table.latex(), "csv": table.csv()}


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
