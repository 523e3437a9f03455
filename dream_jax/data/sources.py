"""What `--data` may name: the sample, DREAM, a folder of splits or one file."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from etils import epath

from dream_jax.data import annotations, splits
from dream_jax.data.formats import json_files, tables
from dream_jax.data.formats.cells import MAX_FILE_BYTES
from dream_jax.data.formats.rows import Record, Rows
from dream_jax.data.reading import Reading, split_options, tell
from dream_jax.data.records import to_questions
from dream_jax.data.types import Question
from dream_jax.errors import UserError, unknown_name
from dream_jax.storage import files

SPLITS = ("train", "dev", "test")
SAMPLE = Path(__file__).parent / "sample"


def data_path(data: files.PathLike) -> epath.Path:
    name, _ = _name_and_options(data)
    path = files.as_path(SAMPLE if name == "sample" else name)
    if not path.exists():
        raise UserError(f"There is no data at '{name}'. Name a file, a folder, sample or dream.")
    return path


def data_name(data: files.PathLike) -> str:
    """A name for the data and how to read it, that holds from any working directory."""
    name, reading = _name_and_options(data)
    return reading.added_to(name if name in ("sample", "dream") else files.as_path(name))


def _name_and_options(data: files.PathLike) -> tuple[files.PathLike, Reading]:
    name, reading = split_options(data)
    if reading == Reading():
        return data, reading  # As it came, since a `Path("dream")` is a folder.
    if name in ("sample", "dream"):
        raise UserError(
            f"--answers and --field apply to --data, and '{name}' needs neither. For other data, "
            "add them to its name, as in quiz.csv?answers=letter."
        )
    return name, reading


def available_splits(data: files.PathLike) -> list[str]:
    """One file has none."""
    if data == "dream":
        return list(SPLITS)
    path = data_path(data)
    return [split for split in SPLITS if path.is_dir() and splits.entries(path, split)]


def load_questions(data: files.PathLike, split: str = "dev") -> list[Question]:
    """The questions of a split, or of one file, in their order."""
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if data == "dream":
        from dream_jax.data import dream  # Imports TFDS.

        return to_questions(dream.records(split))
    path, (_, reading) = data_path(data), split_options(data)
    paths = splits.split_files(path, split) if path.is_dir() else [path]
    name = str(paths[0]) if len(paths) == 1 else f"{path} ({split})"
    records = (_read_file(each, reading, len(paths) > 1) for each in paths)
    questions = to_questions(itertools.chain.from_iterable(records), name, reading.answers)
    if not questions:
        raise UserError(f"{name} holds no questions.")
    return questions


def load_annotations(data: files.PathLike, split: str) -> annotations.Annotations:
    """Question types come with DREAM, or lie in a data folder's `annotation`."""
    if data == "dream":
        from dream_jax.data import dream

        return dream.annotations(split)
    paths = [data_path(data) / name for name in annotations.file_names(split)]
    return annotations.read_annotations([path for path in paths if path.exists()])


def require_answers(questions: Sequence[Question], data: files.PathLike, cure: str) -> None:
    for question in questions:
        if question.label is None:
            raise UserError(f"{data}, {question}: 'answer' is missing. {cure}")


def _read_file(path: epath.Path, reading: Reading, has_others: bool) -> Iterator[Record]:
    suffix, rows = path.suffix.lower(), Rows(str(path), reading)
    if suffix not in splits.SUFFIXES:
        raise UserError(f"Cannot read {path}. Save it as one of {', '.join(splits.SUFFIXES)}.")
    if (size := files.size(path)) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it up.")
    if not size and has_others:
        tell(f"{path} is empty. If its copy or download failed, the split is not whole.", True)
    if suffix == ".parquet":
        from dream_jax.data.formats.parquet import read_parquet  # Arrow is slow to import.

        return read_parquet(path.read_bytes(), rows)
    read = tables.read_csv if suffix in (".csv", ".tsv") else json_files.read_json
    return read(files.read_text(path), rows)
