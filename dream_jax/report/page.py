"""Writes the report: one page that needs no other file, and its plots and tables beside it."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from dream_jax.data import sources
from dream_jax.data.types import Question, data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.comparison import FLAGS, compare, flagged
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.tables import NOT_TAKEN_AS_TEXT, Table
from dream_jax.report import page_tables, plots
from dream_jax.report.analysis import Figures, analyse, groups_of
from dream_jax.report.lineup import Systems, lineups
from dream_jax.storage import files, outputs
from dream_jax.storage.experiment import SEED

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
        titles[key] = f"{data} {split}" if sources.available_splits(data) else data
        splits[key] = split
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
        **_browsed(first.runs, questions),
    )
    outputs.write(page.parent, "report", {page.stem + end: x for end, x in made.items()})


def _answers(name: str, system: int, runs: Sequence[Predictions]) -> dict[str, Any]:
    """Several seeds show their mean, and choose by a vote."""
    learned = all(run.has_probabilities for run in runs)
    chosen = [row.prediction for row in (ensemble(runs, "vote") if runs[1:] else runs[0]).rows]
    values, evidence = [], {}
    for n, rows in enumerate(zip(*(run.rows for run in runs), strict=True)):
        pairs = zip(runs, rows, strict=True)
        mean = np.mean([run.probabilities(r) if learned else r.scores for run, r in pairs], axis=0)
        values.append([x if math.isfinite(x) else None for x in mean.round(4).tolist()])
        # A seed's evidence is for its own choice.
        if effects := [r.evidence for r in rows if r.evidence and r.prediction == chosen[n]]:
            evidence[n] = np.nan_to_num(np.mean(effects, axis=0).round(3)).tolist()
    about = {"name": name, "system": system, "probabilities": learned}
    flags = {flag: flagged(runs, flag) for flag in FLAGS}
    return about | flags | {"values": values, "chosen": chosen, "evidence": evidence}


def _browsed(systems: Systems, questions: Sequence[Question]) -> dict[str, Any]:
    """What the page shows of each question."""
    dialogues = {d: n for n, d in enumerate(dict.fromkeys(each.dialogue for each in questions))}
    answers = []
    for n, (name, runs) in enumerate(systems.items()):
        each = {f"{name}, seed {x.metrics['config'][SEED]}": x for x in runs if len(runs) > 1}
        seeds = [_answers(title, n, [run]) for title, run in each.items()]
        answers.append(_answers(name, n, runs) | {"seeds": seeds})
    fields = "index", "text", "options", "label", "target"
    return {
        "answers": answers,
        "notTakenAsText": NOT_TAKEN_AS_TEXT.pattern,
        "dialogues": [{"id": x.id, "turns": list(map(astuple, x.turns))} for x in dialogues],
        "questions": [
            {key: getattr(x, key) for key in fields} | {"dialogue": dialogues[x.dialogue]}
            for x in questions
        ],
    }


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
