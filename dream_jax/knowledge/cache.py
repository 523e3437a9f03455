"""Finds a resource, streams it once, and keeps the result under the hash of its content."""

import gzip
import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from tqdm import tqdm

from dream_jax.errors import DamagedError, UserError
from dream_jax.storage import files

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]

# What downloads by name: its address and, where a trustworthy one is known, its SHA-256.
NAMED = {
    "numberbatch": (
        "https://conceptnet.s3.amazonaws.com/downloads/2017/numberbatch/numberbatch-en-17.06.txt.gz",
        None,
    ),
    "conceptnet": (
        "https://s3.amazonaws.com/conceptnet/downloads/2019/edges/conceptnet-assertions-5.7.0.csv.gz",
        "accd65fe94038584295574ddc26e1500c1919c8c4532bf771811cafd0948af7e",
    ),
}


class Resource(NamedTuple):
    """Arrays, the file that holds them, and the name and hash of what they were built from."""

    arrays: Arrays
    path: epath.Path
    origin: dict[str, str]

    @classmethod
    def open(cls, path: epath.Path, origin: dict[str, str]) -> "Resource":
        try:
            with path.open("rb") as file, np.load(file) as archive:
                return cls(dict(archive), path, origin)
        except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DamagedError(f"{path} is missing or damaged: {error}.") from None


def source_file(source: str, key: str) -> epath.Path:
    if source in NAMED:
        url, sha256 = NAMED[source]
        if mirror := os.environ.get("DREAM_JAX_KNOWLEDGE_URL"):
            url = f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}"
        return files.download(url, sha256, f"Offline, name a copy in config.knowledge.{key}.")
    path = files.as_path(source)
    if not path.exists() or path.is_dir():
        raise UserError(f"config.knowledge.{key}: there is no file {source}.")
    return path


def content_hash(paths: Sequence[epath.Path]) -> str:
    return ",".join(map(files.sha256, paths))


def cached(
    kind: str, source: str, paths: Sequence[epath.Path], build: Callable[[], Arrays]
) -> Resource:
    hashes = content_hash(paths)
    origin = {"source": source, "sha256": hashes}
    name = f"{kind}-{FORMAT_VERSION}-{hashlib.sha256(hashes.encode()).hexdigest()[:24]}.npz"
    path = files.cache_folder("knowledge") / name
    try:
        return Resource.open(path, origin)
    except DamagedError:
        arrays = build()
    with files.writing(path), files.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return Resource(arrays, path, origin)


def lines(path: epath.Path) -> Iterator[str]:
    """A UTF-8 file, gzipped if its name ends in .gz, with a progress bar."""
    with path.open("rb") as raw:
        unpacked: Any = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
        text = io.TextIOWrapper(unpacked, encoding="utf-8-sig")
        try:
            yield from tqdm(text, path.name, unit=" lines", unit_scale=True, disable=None)
        except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{path} is not whole UTF-8 text, plain or gzipped: {error}.") from None


def pack_json(value: object) -> np.ndarray:
    """Text as bytes, since an array of strings would be padded to the longest or pickled."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack_index(array: np.ndarray) -> dict[str, int]:
    return {word: n for n, word in enumerate(json.loads(array.tobytes()))}
