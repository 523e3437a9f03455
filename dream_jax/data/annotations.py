"""The question types that the DREAM paper's two annotators gave a quarter of dev and test."""

import csv
from collections.abc import Sequence

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

ANNOTATED_SPLITS = ("dev", "test")
TYPE_LETTERS = "mslac"  # Matching, summary, logic, arithmetic and commonsense.

# For each annotator, the letters by dialogue id and question index. Their sets differ a little.
Annotations = list[dict[tuple[str, int], str]]


def file_names(split: str) -> list[str]:
    return [f"annotation/annotator{n}_{split}.txt" for n in (1, 2)]


def read_annotations(paths: Sequence[epath.Path]) -> Annotations:
    return list(map(_read_one, paths))


def _read_one(path: epath.Path) -> dict[tuple[str, int], str]:
    labels = {}
    for number, row in enumerate(csv.reader(files.read_text(path).split("\n"), "excel-tab"), 1):
        match [cell.strip() for cell in row if cell.strip()]:
            case []:
                pass
            case [_, _, title] if title.lower() == "type":
                pass
            case [name, index, kind] if index.isdecimal() and set(kind.lower()) <= {*TYPE_LETTERS}:
                labels[name, int(index) - 1] = "".join(sorted(set(kind.lower())))
            case _:
                raise UserError(
                    f"{path}, line {number}: expected a dialogue's id, a question's number and "
                    f"some of the letters {TYPE_LETTERS}, with tabs between them."
                )
    return labels
