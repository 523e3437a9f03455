"""What `--data` may name: the sample, DREAM, a folder of splits or one file."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from etils import epath

from dream_jax.data import annotations, json_files, tables
from dream_jax.data.records import MAX_FILE_BYTES, Record, to_questions
from dream_jax.data.types import Question
from dream_jax.errors import UserError, unknown_name
from dream_jax.storage import files

SPLITS = ("train", "dev", "test")

_FILE_NAMES = {"train": "train", "dev": "dev|val|valid|validation", "test": "test"}
_TEXT_READERS = {
    ".json": json_files.read_json,
    ".jsonl": json_files.read_json,
    ".txt": json_files.read_json,  # RACE's files.
    ".csv": tables.read_csv,
    ".tsv": tables.read_csv,
}
_SUFFIXES = (*_TEXT_READERS, ".parquet")


def data_path(data: files.PathLike) -> epath.Path:
    path = files.as_path(Path(__file__).parent / "sample" if data == "sample" else data)
    if not path.exists():
        raise UserError(f"There is no data at '{data}'. Name a file, a folder, sample or dream.")
    return path


def data_name(data: files.PathLike) -> str:
    """A name for the data that holds from any working directory."""
    return str(data if data in ("sample", "dream") else files.as_path(data))


def available_splits(data: files.PathLike) -> list[str]:
    """One file has none."""
    if data == "dream":
        return list(SPLITS)
    path = data_path(data)
    return [split for split in SPLITS if path.is_dir() and _split_entries(path, split)]


def load_questions(data: files.PathLike, split: str = "dev") -> list[Question]:
    """The questions of a split, or of one file, in their order."""
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if data == "dream":
        from dream_jax.data import dream  # Imports TFDS.

        return to_questions(dream.records(split))
    path = data_path(data)
    paths = _split_files(path, split) if path.is_dir() else [path]
    questions = to_questions(itertools.chain.from_iterable(map(_read_file, paths)))
    if not questions:
        raise UserError(f"{paths[0] if paths else path / split} holds no questions.")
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


def _split_entries(folder: epath.Path, split: str) -> list[epath.Path]:
    """`dev.csv`, Hugging Face's `validation-00000-of-00001.parquet`, or RACE's folder `dev`."""
    name = re.compile(rf"({_FILE_NAMES[split]})(-\d+-of-\d+(-\w+)?)?", re.IGNORECASE)
    return sorted(
        path
        for path in folder.iterdir()
        if name.fullmatch(path.stem) and (path.suffix.lower() in _SUFFIXES or path.is_dir())
    )


def _split_files(folder: epath.Path, split: str) -> list[epath.Path]:
    entries = _split_entries(folder, split)
    if not entries:
        raise UserError(
            f"{folder} has no {split} split. Add a file named {split} and one of "
            f"{', '.join(_SUFFIXES)}, or name one file with --data."
        )
    if len(entries) > 1 and not all("-of-" in entry.name for entry in entries):
        names = " and ".join(entry.name for entry in entries)
        raise UserError(f"{folder} has {names} for the {split} split. Keep one.")
    return [path for entry in entries for path in _files_under(entry)]


def _files_under(path: epath.Path) -> Iterator[epath.Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith("."):
            yield from _files_under(child)


def _read_file(path: epath.Path) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UserError(f"Cannot read {path}. Save it as one of {', '.join(_SUFFIXES)}.")
    if path.stat().length > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it up.")
    if suffix == ".parquet":
        return tables.read_parquet(path.read_bytes(), str(path))
    return _TEXT_READERS[suffix](files.read_text(path), str(path))
