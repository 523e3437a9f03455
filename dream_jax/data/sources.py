"""What `--data` may name: the sample, DREAM, a folder of splits or one file."""

import dataclasses
import hashlib
import math
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from etils import epath

from dream_jax.console import note
from dream_jax.data import cells, folders, overlap
from dream_jax.data.cells import MAX_FILE_BYTES, Row
from dream_jax.data.fields import Reading
from dream_jax.data.formats import json_files, tables
from dream_jax.data.rows import to_questions
from dream_jax.data.types import Annotations, Dialogue, Question, Turn
from dream_jax.errors import UserError, unknown_name
from dream_jax.storage import files

SPLITS = ("train", "dev", "test")
SAMPLE = Path(__file__).parent / "sample"
FROM_PYTHON = "questions from Python"  # The name of data that has no file.

# From Python, a list of questions stands for one file, and lists by split for a folder.
Data = files.PathLike | Sequence[Question] | Mapping[str, Sequence[Question]]


def split_options(data: files.PathLike) -> tuple[str, Reading]:
    """`quiz.csv?answers=text` in its two parts. A file that really has such a name keeps it."""
    name = os.fspath(data)
    match = re.fullmatch(r"(.+)\?(\w+=[^?]*)", name, re.DOTALL)
    path = files.as_path(name)
    # The local check, unlike a path's own, takes a name too long for the disk as absent.
    if not match or (path.exists() if files.is_remote(name) else os.path.exists(path)):
        return name, Reading()
    return match[1], Reading().updated(urllib.parse.parse_qsl(match[2], keep_blank_values=True))


def _built_in(data: files.PathLike) -> str:
    """The built-in set that `data` names, if any. A local folder of splits wins over it."""
    name, reading = split_options(data)
    if not isinstance(data, str) or name not in ("sample", "dream"):
        return ""
    if (path := files.as_path(name)).is_dir():
        if any(folders.entries(path, split) for split in SPLITS):
            note(f"'{name}' is read as the folder {path}, and not as the built-in set.")
            return ""
        note(f"'{name}' is read as the built-in set, since the folder {path} holds no split.")
    if reading != Reading():
        raise UserError(
            f"--answers and --field apply to --data, and '{name}' needs neither, nor any shares. "
            "For other data, add them to its name, as in quiz.csv?answers=letter."
        )
    return name


def data_path(data: files.PathLike) -> epath.Path:
    name, reading = split_options(data)
    if not (path := files.as_path(SAMPLE if _built_in(data) == "sample" else name)).exists():
        raise UserError(f"There is no data at '{name}'. Name a file, a folder, sample or dream.")
    if reading.shares and path.is_dir():
        raise UserError(f"{path} is a folder, and only one file can be split by shares.")
    return path


def data_name(data: Data) -> str:
    """A name for the data and how to read it, that holds from any working directory."""
    if not isinstance(data, str | os.PathLike):
        return FROM_PYTHON
    name, reading = split_options(data)
    return _built_in(data) or reading.added_to(files.as_path(name))


def available_splits(data: Data) -> list[str]:
    """One file has none, unless its name gives shares."""
    if isinstance(data, Mapping):
        if unknown := [name for name in data if name not in SPLITS]:
            raise unknown_name("split", unknown[0], SPLITS)
        return [split for split in SPLITS if split in data]
    if not isinstance(data, str | os.PathLike):
        return []
    if data_name(data) == "dream":
        return list(SPLITS)
    path = data_path(data)
    if shares := dict(split_options(data)[1].shares):
        return ["train", *shares]
    return [split for split in SPLITS if path.is_dir() and folders.entries(path, split)]


def load_questions(data: Data, split: str = "dev") -> list[Question]:
    """The questions of a split, or of one file, in their order."""
    questions = load_with_bare(data, split)
    if bare := next((each for each in questions if each.is_bare), None):
        raise UserError(
            f"In {data_name(data)}, dialogue {bare.dialogue.id} has no questions. Add one, or "
            "remove it. Only `train` and `overlap` take a dialogue alone."
        )
    return questions


def load_with_bare(data: Data, split: str) -> list[Question]:
    """A dialogue with no questions stands among them as a bare one."""
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if isinstance(data, Mapping):
        if split not in available_splits(data):
            raise UserError(f"The {FROM_PYTHON} have no {split} split. Add the key '{split}'.")
        return _gathered(data[split])
    if not isinstance(data, str | os.PathLike):
        return _gathered(data)
    if data_name(data) == "dream":
        from dream_jax.data import dream  # Imports TFDS.

        untyped = ((where, row | {"types": None}) for where, row in dream.rows(split))
        return to_questions([untyped], Reading("text"), "DREAM")
    path = data_path(data)
    _, reading = split_options(data)
    if split == "test" or reading.shares:  # The others are defaults, which ask for a whole file.
        check_split(data, split)
    paths = folders.split_files(path, split) if path.is_dir() else [path]
    for each in paths:
        if each.suffix.lower() not in folders.SUFFIXES:
            raise UserError(
                f"Cannot read {each}. Save it as one of {', '.join(folders.SUFFIXES)}, or move it "
                "away if it holds no questions."
            )
        if len(paths) > 1 and not files.size(each):
            raise UserError(
                f"{each} is empty, so the split may not be whole. Copy it again or, if it is meant "
                "to hold no questions, put a blank line in it."
            )
    name = str(paths[0]) if len(paths) == 1 else f"{path} ({split})"
    rows = (read_rows(each, reading.field_of) for each in paths)
    questions = to_questions(rows, reading, name, folders.labels_beside(paths[0]))
    return _share(questions, dict(reading.shares), split, name) if reading.shares else questions


def check_split(data: files.PathLike, split: str) -> None:
    """One file, whole, is what trains, or else the split that its name says."""
    name, reading = split_options(data)
    path = files.as_path(name)
    own = dict(reading.shares) or folders.splits_in(path.stem)
    if (
        path.suffix.lower() in folders.SUFFIXES
        and split not in ("train", *own)
        and not path.is_dir()
    ):
        raise UserError(
            f"{data} is one file, with no {split} split. Leave out --split to read all of it, or "
            f"divide it by dialogue, as in '{name}?dev=0.15&test=0.15'."
        )


def _share(questions: list[Question], shares: dict[str, float], split: str, name: str) -> list:
    """By a hash of what is said, so copies stay together and the rows' order does not matter."""
    lots = [hashlib.sha256(each.encode()).digest() for each in overlap.letters_of(questions)]
    drawn = sorted({lot for lot, each in zip(lots, questions, strict=True) if not each.is_bare})
    dev, test = (math.ceil(round(shares.get(each, 0) * len(drawn), 6)) for each in ("dev", "test"))
    if dev + test >= len(drawn):
        raise UserError(
            f"{name} has {len(drawn)} dialogues, so these shares leave none to train on."
        )
    # From opposite ends, so that neither share bears on the other split.
    homes = dict.fromkeys(drawn[:test], "test") | dict.fromkeys(drawn[::-1][:dev], "dev")
    return [q for q, lot in zip(questions, lots, strict=True) if homes.get(lot, "train") == split]


def dev_questions(data: Data) -> list[Question]:
    """Those that can choose a run's best step. There may be none."""
    dev = load_with_bare(data, "dev") if "dev" in available_splits(data) else []
    return [question for question in dev if not question.is_bare]


def held_out(data: Data) -> list[Question]:
    """The questions of whichever of dev and test the data has."""
    splits = (split for split in available_splits(data) if split != "train")
    return [question for split in splits for question in load_with_bare(data, split)]


def load_annotations(data: files.PathLike, split: str) -> Annotations:
    """Question types come with DREAM, or lie in a data folder's `annotation`."""
    if data_name(data) == "dream":
        from dream_jax.data import dream

        keys = [(each.dialogue.id, each.index) for each in load_questions(data, split)]
        annotators = zip(*(row["types"] for _, row in dream.rows(split)), strict=True)
        return [{k: x for k, x in zip(keys, kinds, strict=True) if x} for kinds in annotators]
    paths = [data_path(data) / "annotation" / name for name in folders.annotation_names(split)]
    return [folders.read_annotation(path) for path in paths if path.exists()]


def column_values(questions: Sequence[Question], column: str) -> list[str]:
    """Each question's text in one of its file's other columns. A blank is empty."""
    names = dict.fromkeys(name for each in questions for name in each.extra)
    if cells.plain(column) not in map(cells.plain, names):
        raise UserError(f"The data has no column '{column}'. Its own are: {cells.listed(names)}.")
    values = (cells.by_plain_name(each.extra).get(cells.plain(column), "") for each in questions)
    return [cells.clean(", ".join(map(str, x)) if isinstance(x, list) else str(x)) for x in values]


def require_answers(questions: Sequence[Question], data: files.PathLike, cure: str) -> None:
    for question in questions:
        if question.label is None:
            raise UserError(f"{data}, {question}: 'answer' is missing. {cure}")


def _gathered(questions: Iterable[Question]) -> list[Question]:
    """A list from Python, as if from one file: equal dialogues are one, and no two names alike."""
    dialogues: dict[tuple[str, tuple[Turn, ...] | int], Dialogue] = {}
    named: dict[tuple[str, int], Question] = {}
    for each in questions:
        if not isinstance(each, Question):
            raise UserError(
                f"A list of questions holds a {type(each).__name__}. Make each with "
                "Question.from_text or load_questions."
            )
        given, turns = each.dialogue.id, each.dialogue.turns
        new = each.dialogue if given else Dialogue(str(len(dialogues) + 1), turns)
        dialogue, index = dialogues.setdefault((given, turns or len(named)), new), each.index
        while (dialogue.id, index) in named:
            index += 1
        named[dialogue.id, index] = dataclasses.replace(each, dialogue=dialogue, index=index)
    if not named:
        raise UserError("The list of questions is empty.")
    return list(named.values())


def read_rows(path: epath.Path, field_of: tables.FieldOf) -> Iterator[Row]:
    name, suffix = str(path), path.suffix.lower()
    if files.size(path) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it up.")
    if suffix == ".parquet":
        from dream_jax.data.formats import parquet  # Arrow and openpyxl are slow to import.

        return parquet.rows(path.read_bytes(), name)
    if suffix == ".xlsx":
        from dream_jax.data.formats import workbooks

        return workbooks.rows(path.read_bytes(), name, field_of)
    text = files.read_text(path)
    # RACE keeps JSON in .txt files, and a spreadsheet saves its table with tabs as one.
    opens_as_json = text.lstrip().startswith(("[", "{")) and suffix not in (".csv", ".tsv")
    is_json = suffix.startswith(".json") or opens_as_json
    return json_files.rows(text, name) if is_json else tables.rows(text, name, field_of)
