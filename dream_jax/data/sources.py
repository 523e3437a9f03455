"""What `--data` may name: the sample, DREAM, a folder of splits or one file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from etils import epath

from dream_jax.data import annotations, splits
from dream_jax.data.formats import json_files, rows, tables
from dream_jax.data.formats.cells import MAX_FILE_BYTES
from dream_jax.data.formats.rows import Record, Row
from dream_jax.data.reading import Reading, split_options, tell
from dream_jax.data.records import gathered, to_questions
from dream_jax.data.types import Question
from dream_jax.errors import UserError, unknown_name
from dream_jax.storage import files

SPLITS = ("train", "dev", "test")
SAMPLE = Path(__file__).parent / "sample"
FROM_PYTHON = "questions from Python"  # The name of data that has no file.

# From Python, a list of questions stands for one file, and lists by split for a folder.
Data = files.PathLike | Sequence[Question] | Mapping[str, Sequence[Question]]


def _resolved(data: files.PathLike) -> tuple[str | epath.Path, Reading]:
    """The name of a built-in set, or else a path."""
    name, reading = split_options(data)
    path = files.as_path(name)
    if not isinstance(data, str) or name not in ("sample", "dream"):
        return path, reading
    if path.is_dir():
        if any(splits.entries(path, split) for split in SPLITS):
            tell(f"'{name}' is read as the folder {path}, and not as the built-in set.")
            return path, reading
        tell(f"'{name}' is read as the built-in set, since the folder {path} holds no split.")
    if reading != Reading():
        raise UserError(
            f"--answers and --field apply to --data, and '{name}' needs neither. For other data, "
            "add them to its name, as in quiz.csv?answers=letter."
        )
    return name, reading


def data_path(data: files.PathLike) -> epath.Path:
    name, _ = _resolved(data)
    path = files.as_path(SAMPLE if name == "sample" else name)
    if not path.exists():
        given, _ = split_options(data)
        raise UserError(f"There is no data at '{given}'. Name a file, a folder, sample or dream.")
    return path


def data_name(data: Data) -> str:
    """A name for the data and how to read it, that holds from any working directory."""
    if not isinstance(data, str | os.PathLike):
        return FROM_PYTHON
    name, reading = _resolved(data)
    return reading.added_to(name)


def available_splits(data: Data) -> list[str]:
    """One file has none."""
    if isinstance(data, Mapping):
        if unknown := [name for name in data if name not in SPLITS]:
            raise unknown_name("split", unknown[0], SPLITS)
        return [split for split in SPLITS if split in data]
    if not isinstance(data, str | os.PathLike):
        return []
    if data_name(data) == "dream":
        return list(SPLITS)
    path = data_path(data)
    return [split for split in SPLITS if path.is_dir() and splits.entries(path, split)]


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
        return gathered(data[split])
    if not isinstance(data, str | os.PathLike):
        return gathered(data)
    if data_name(data) == "dream":
        from dream_jax.data import dream  # Imports TFDS.

        return to_questions(dream.records(split))
    path, (_, reading) = data_path(data), split_options(data)
    paths = splits.split_files(path, split) if path.is_dir() else [path]
    name = str(paths[0]) if len(paths) == 1 else f"{path} ({split})"
    records: Iterable[Record] = (
        record
        for each in paths
        for record in rows.records(_rows(each, reading, len(paths) > 1), str(each), reading)
    )
    if labels := splits.labels_beside(paths[0]):
        records = _with_labels(list(records), labels)
    questions = to_questions(records, name, reading.answers)
    if not questions:
        raise UserError(f"{name} holds no questions.")
    return questions


def dev_questions(data: Data) -> list[Question]:
    """Those that can choose a run's best step. There may be none."""
    dev = load_with_bare(data, "dev") if "dev" in available_splits(data) else []
    return [question for question in dev if not question.is_bare]


def load_annotations(data: files.PathLike, split: str) -> annotations.Annotations:
    """Question types come with DREAM, or lie in a data folder's `annotation`."""
    if data_name(data) == "dream":
        from dream_jax.data import dream

        return dream.annotations(split)
    paths = [data_path(data) / name for name in annotations.file_names(split)]
    return annotations.read_annotations([path for path in paths if path.exists()])


def require_answers(questions: Sequence[Question], data: files.PathLike, cure: str) -> None:
    for question in questions:
        if question.label is None:
            raise UserError(f"{data}, {question}: 'answer' is missing. {cure}")


def _with_labels(records: Sequence[Record], path: epath.Path) -> Sequence[Record]:
    if any(record.answer is not None for record in records):
        tell(f"{path} is not read, since the questions beside it hold their own answers.")
        return records
    labels = files.read_text(path).rstrip().splitlines()
    if len(labels) != len(records):
        raise UserError(
            f"{path} has {len(labels):,} lines for {len(records):,} questions. Give each question "
            "one line, or move the file away."
        )
    return [record._replace(answer=label) for record, label in zip(records, labels, strict=True)]


def _rows(path: epath.Path, reading: Reading, has_others: bool) -> Iterator[Row]:
    name, suffix = str(path), path.suffix.lower()
    if suffix not in splits.SUFFIXES:
        raise UserError(
            f"Cannot read {path}. Save it as one of {', '.join(splits.SUFFIXES)}, or move it away "
            "if it holds no questions."
        )
    if (size := files.size(path)) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it up.")
    if not size and has_others:
        raise UserError(
            f"{path} is empty, so the split may not be whole. Copy it again or, if it is meant to "
            "hold no questions, put a blank line in it."
        )
    if suffix == ".parquet":
        from dream_jax.data.formats import parquet  # Arrow and openpyxl are slow to import.

        return parquet.rows(path.read_bytes(), name)
    if suffix == ".xlsx":
        from dream_jax.data.formats import workbooks

        return workbooks.rows(path.read_bytes(), name, reading)
    text = files.read_text(path)
    # RACE keeps JSON in .txt files, and a spreadsheet saves its table with tabs as one.
    is_json = text.lstrip()[:1] in ("[", "{") if suffix == ".txt" else suffix.startswith(".json")
    return json_files.rows(text, name) if is_json else tables.rows(text, name, reading)
