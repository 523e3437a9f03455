"""Paths that may be local or in a bucket, and writes that a crash cannot leave half done."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any

import platformdirs
from etils import epath

from dream_jax.errors import DamagedError, UserError

PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return "://" in str(path)


def as_path(path: PathLike) -> epath.Path:
    """An absolute path, which Orbax insists on."""
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def cache_folder(name: str) -> epath.Path:
    root = os.environ.get("DREAM_JAX_CACHE") or platformdirs.user_cache_dir("dream_jax")
    return as_path(root) / name


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yields a scratch path, which takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: epath.Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text)


def write_json(path: epath.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def _reading(path: epath.Path) -> Iterator[bytes]:
    try:
        yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(f"{path} is missing.") from None
    except (ValueError, EOFError) as error:
        raise DamagedError(f"{path} is damaged: {error}.") from None


def read_text(path: epath.Path) -> str:
    """A file that a user saved: UTF-8, with or without a byte-order mark, and any line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(path.read_bytes()), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None


def read_json(path: epath.Path) -> Any:
    with _reading(path) as content:
        return json.loads(content)


def read_json_lines(path: epath.Path) -> list[Any]:
    with _reading(path) as content:
        return [json.loads(line) for line in content.splitlines() if line.strip()]


def check_format(record: Any, newest: int, source: PathLike) -> None:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise DamagedError(f"{source} is damaged, or not ours: it has no format version.")
    if version > newest:
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {newest}. "
            "Upgrade dream_jax."
        )


def sha256(path: epath.Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()
