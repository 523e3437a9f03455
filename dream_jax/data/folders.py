"""A data folder: each split's files, which must be one whole export, and what lies beside them."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from etils import epath

from dream_jax.console import note
from dream_jax.data.cells import listed
from dream_jax.errors import UserError
from dream_jax.storage import files

SUFFIXES = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".xlsx", ".parquet")

_NAMES = {"train": "train|training", "dev": "dev|val|valid|validation", "test": "tests?|testing"}
_SHARD = r"-(?P<index>\d{1,9})-of-(?P<count>\d{1,9})(?:-\w+)?"
_TYPE_LETTERS = "mslac"  # Matching, summary, logic, arithmetic and commonsense.


def splits_in(name: str) -> list[str]:
    """The splits whose names stand as words in this one, as dev does in `val.it`."""
    words = re.findall("[a-z]+", name.lower())
    return [s for s, names in _NAMES.items() if any(re.fullmatch(names, each) for each in words)]


def _like(folder: epath.Path, split: str) -> list[epath.Path]:
    paths = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$")))
    named = (
        path for path in paths if splits_in(path.stem) == [split] and "labels" not in path.stem
    )
    return [path for path in named if path.suffix.lower() in SUFFIXES or path.is_dir()]


def entries(folder: epath.Path, split: str) -> list[epath.Path]:
    """`dev.csv`, Hugging Face's `validation-00000-of-00001.parquet`, or RACE's folder `dev`.
    Failing those, any file with such a word in its name."""
    like, exact = _like(folder, split), re.compile(rf"(?i)({_NAMES[split]})({_SHARD})?")
    found = [path for path in like if exact.fullmatch(path.stem)]
    found = found or [path for path in like if not path.is_dir()]
    # A workbook often lies beside its own export.
    return [path for path in found if path.suffix.lower() != ".xlsx"] or found


def labels_beside(path: epath.Path) -> list[str]:
    """SocialIQa and PIQA keep the answers of `dev.jsonl` in `dev-labels.lst`."""
    names = [f"{path.stem}{gap}labels{suffix}" for suffix in (".lst", ".txt") for gap in "-_"]
    found = [each for each in map(path.with_name, names) if each.exists()]
    return files.read_text(found[0]).rstrip().split("\n") if found else []


def split_files(folder: epath.Path, split: str) -> list[epath.Path]:
    found = entries(folder, split)
    if not found:
        raise UserError(
            f"{folder} has no {split} split. Add a file named {split} and one of "
            f"{', '.join(SUFFIXES)}, or name one file with --data."
        )
    _check_one_export(found, folder)
    if others := [path for path in _like(folder, split) if path not in found and not path.is_dir()]:
        note(f"{folder}: the {split} split is {_shown(found)}, without {_shown(others)}.")
    return [path for entry in found for path in _files_under(entry)]


def _files_under(path: epath.Path) -> Iterator[epath.Path]:
    if not path.is_dir():
        yield path
        return
    children = sorted(child for child in path.iterdir() if not child.name.startswith((".", "~$")))
    exports = defaultdict(list)
    for child in children:
        exports[re.sub(f"{_SHARD}$", "", child.stem) if child.suffix else child.name].append(child)
    for export in exports.values():
        _check_one_export(export, path)
    for child in children:
        yield from _files_under(child)


def _check_one_export(paths: Sequence[epath.Path], folder: epath.Path) -> None:
    """One file, or each of the shards that their names promise, once."""
    shards = [match for path in paths if (match := re.fullmatch(f"(.*){_SHARD}", path.stem))]
    if len(paths) == 1 and not shards:
        return
    indices = {int(match["index"]) for match in shards}
    kinds = {(match[1].lower(), int(match["count"])) for match in shards}
    if len(indices) < len(paths) or len(kinds) > 1:
        raise UserError(
            f"{folder} has {_shown(paths)}, which are more than one export of the same "
            "split by their names. Keep one, or put parts in a folder with the split's name."
        )
    ((_, count),) = kinds
    first = int(0 not in indices and count in indices)  # Some tools count from 1.
    if max(indices) >= first + count:
        raise UserError(f"{folder} has {_shown(paths)}, which are more than {count}. Keep one set.")
    if len(indices) < count:
        missing = next(n for n in itertools.count(first) if n not in indices)
        raise UserError(f"{folder} has {_shown(paths)}. Shard {missing} is missing. Copy it in.")


def _shown(paths: Sequence[epath.Path]) -> str:
    return listed((path.name for path in paths), most=4)


def annotation_names(split: str) -> list[str]:
    return [f"annotator{n}_{split}.txt" for n in (1, 2)]


def read_annotation(path: epath.Path) -> dict[tuple[str, int], str]:
    """One annotator's question types, in the format of DREAM's."""
    labels = {}
    for number, row in enumerate(csv.reader(files.read_text(path).split("\n"), "excel-tab"), 1):
        match [cell.strip() for cell in row if cell.strip()]:
            case []:
                pass
            case [_, _, title] if title.lower() == "type":
                pass
            case [name, index, kind] if index.isdecimal() and set(kind.lower()) <= {*_TYPE_LETTERS}:
                labels[name, int(index) - 1] = "".join(sorted(set(kind.lower())))
            case _:
                raise UserError(
                    f"{path}, line {number}: expected a dialogue's id, a question's number and "
                    f"some of the letters {_TYPE_LETTERS}, with tabs between them."
                )
    return labels
