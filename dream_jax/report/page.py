"""Writes the report: one page that needs no other file, with its figures and plots beside it."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import Template

from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import plots
from dream_jax.report.analysis import analyse
from dream_jax.report.browser import browser_data
from dream_jax.storage import files

FORMAT_VERSION = 1


def named_systems(folders: Sequence[str]) -> dict[str, Predictions]:
    """Each by its config's name or, where that is shared, by the parts of its path that differ."""
    paths = list(dict.fromkeys(map(files.as_path, folders)))
    systems = list(map(Predictions.read, paths))
    named = {}
    for path, system in zip(paths, systems, strict=True):
        namesakes = [
            p for p, other in zip(paths, systems, strict=True) if other.name == system.name
        ]
        shared = Counter(part for each in namesakes for part in set(each.parts))
        own = "/".join(part for part in path.parts if shared[part] < len(namesakes))
        name = f"{system.name} ({own})" if own else system.name
        named[str(path) if name in named else name] = system
    return named


def write_report(folders: Sequence[str], data: str, split: str, output: files.PathLike) -> None:
    page = files.as_path(output)
    if page.suffix not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and is {output}.")
    json_file = page.with_suffix(".json")
    if json_file.exists() and "report_format_version" not in json_file.read_text()[:100]:
        raise UserError(f"The figures would overwrite {json_file}. Give --output another name.")
    systems, questions = named_systems(folders), sources.load_questions(data, split)
    sources.require_answers(questions, data, "A report needs every answer.")
    expected = data_hash(questions)
    for name, system in systems.items():
        if system.metrics["data_hash"] != expected:
            raise UserError(
                "{} was scored on other questions: --data={data} --split={split}. Give the same "
                "here, or evaluate it again.".format(name, **system.metrics)
            )
    annotations = sources.load_annotations(data, split) if sources.available_splits(data) else []
    figures = {"report_format_version": FORMAT_VERSION} | analyse(systems, questions, annotations)
    drawn = plots.draw(figures)
    content = {
        "figures": figures,
        "colours": list(plots.colours(list(systems)).values()),
        "plots": {
            name: base64.b64encode(x).decode() for name, x in drawn.items() if ".svg" in name
        },
        **browser_data(list(systems.values()), questions, annotations),
    }
    for name, plot in drawn.items():
        with files.replacing(page.with_name(f"{page.stem}_plots") / name) as scratch:
            scratch.write_bytes(plot)
    files.write_json(json_file, figures)
    files.write_text(page, _render(content))


def _render(content: dict[str, object]) -> str:
    html, css, script = (
        Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")
        for suffix in (".html", ".css", ".js")
    )
    return Template(html).substitute(
        css=css,
        script=script,
        # The page's policy lets this one script run, and nothing be fetched.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" left, no text can close the element that holds the data.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )
