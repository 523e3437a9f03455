"""Writes the report: one page that needs no other file, with its figures and plots beside it."""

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
from dream_jax.report import looks, plots
from dream_jax.report.analysis import analyse, question_groups
from dream_jax.report.browser import browser_data
from dream_jax.report.lineup import Lineup
from dream_jax.storage import files, outputs

FORMAT_VERSION = 2  # Version 1 had no `systems`, and left no mark in its plots.

_SCRIPTS = ("parts", "view", "figures", "cards", "questions")  # Each uses those before it.


def write_report(
    folders: Sequence[files.PathLike], data: str, split: str, output: files.PathLike
) -> None:
    lineup, questions = Lineup.read(folders, split), sources.load_questions(data, split)
    sources.require_answers(questions, data, "A report needs every answer.")
    expected = data_hash(questions)
    for name, run in lineup.runs.items():
        if run.metrics["data_hash"] != expected:
            raise UserError(
                "{} was scored on other questions: --data={data} --split={split}. Give the same "
                "here, or evaluate it again.".format(name, **run.metrics)
            )
    page = files.as_path(output)
    json_file, plot_files = _claim(page)
    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    groups = question_groups(questions, annotations)
    figures = analyse(lineup, questions, groups, len(annotations))
    drawn = plots.draw(figures)
    content = {
        # The page shows systems, and leaves the figures of single runs to the JSON file.
        "figures": figures | figures["systems"] | {"systems": None, "curves": None},
        "looks": [(e.colour, e.glyph) for e in looks.assign(list(lineup.systems)).values()],
        "plots": {name: plot.decode() for name, plot in drawn.items() if name.endswith(".svg")},
        **browser_data(lineup, questions, groups),
    }
    for path in plot_files:
        if path.name in drawn:
            with files.replacing(path) as scratch:
                scratch.write_bytes(drawn[path.name])
        else:  # An earlier report's plot would pass for this one's.
            path.unlink(missing_ok=True)
    files.write_json(json_file, {"report_format_version": FORMAT_VERSION} | figures)
    files.write_text(page, _render(content))


def _claim(page: epath.Path) -> tuple[epath.Path, list[epath.Path]]:
    """The JSON file and the plots that go with a page, if all are free or an earlier report's."""
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {page}.")
    outputs.claim(page, "<title>dream_jax report</title>")
    json_file, folder = page.with_suffix(".json"), page.with_name(f"{page.stem}_plots")
    outputs.check_ours(json_file, outputs.json_opening("report_format_version"))
    unmarked = json_file.exists() and '"report_format_version": 1,' in json_file.read_text()
    mark = b"Matplotlib" if unmarked else plots.CREATOR.encode()
    plot_files = [folder / f"{name}.{kind}" for name in plots.NAMES for kind in plots.KINDS]
    for path in plot_files:
        # A PDF keeps its metadata at its end, so the whole file is searched.
        if not (path.exists() and not path.is_dir() and mark in path.read_bytes()):
            outputs.check_ours(path, plots.CREATOR)
    outputs.claim_folder(folder)
    return json_file, plot_files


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
