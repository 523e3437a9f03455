"""Writes the report: one page that needs no other file, and its plots and tables beside it."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template

from etils import epath

from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError
from dream_jax.report import looks, paper_tables, plots
from dream_jax.report.analysis import analyse, question_groups
from dream_jax.report.browser import browser_data
from dream_jax.report.lineup import Lineup
from dream_jax.storage import files, outputs, unedited

FORMAT_VERSION = 2

_SCRIPTS = ("parts", "view", "search", "figures", "cards", "questions")  # Each uses those before.


def write_report(
    folders: Sequence[files.PathLike], data: str, split: str, output: files.PathLike
) -> None:
    questions = sources.load_questions(data, split)
    sources.require_answers(questions, data, "A report needs every answer.")
    lineup, page = Lineup.read(folders, split, data_hash(questions)), files.as_path(output)
    beside = _claim(page)
    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    groups = question_groups(questions, annotations)
    figures = analyse(lineup, questions, groups, len(annotations))
    shown = figures | figures["systems"]  # The figures of single runs are left to the JSON file.
    made = plots.draw(figures) | paper_tables.written(shown)
    content = {
        "figures": shown | {"systems": None, "curves": None},
        "looks": [(e.colour, e.glyph) for e in looks.assign(list(lineup.systems)).values()],
        "plots": {name: plot.decode() for name, plot in made.items() if name.endswith(".svg")},
        **browser_data(lineup, questions, groups),
    }
    for path in beside:
        if path.name in made:
            unedited.write(path, made[path.name])
        else:  # An earlier report's would pass for this one's.
            path.unlink(missing_ok=True)
            unedited.stamp(path).unlink(missing_ok=True)
    files.write_json(page.with_suffix(".json"), {"report_format_version": FORMAT_VERSION} | figures)
    files.write_text(page, _render(content))


def _claim(page: epath.Path) -> list[epath.Path]:
    """The plots and tables that go with a page, if none of its files holds anyone's work."""
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {page}.")
    outputs.claim(page, "report page")
    outputs.check_ours(page.with_suffix(".json"), "report")
    folders = {f"{page.stem}_plots": plots.FILES, f"{page.stem}_tables": paper_tables.FILES}
    paths = [page.parent / folder / name for folder, names in folders.items() for name in names]
    for path in paths:
        if path.name in plots.FILES and not unedited.stamp(path).exists():
            outputs.check_ours(path, "plot")  # Its metadata tells, where it has no stamp.
        else:
            unedited.check(path)
    for folder in folders:
        outputs.claim_folder(page.parent / folder)
    return paths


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
