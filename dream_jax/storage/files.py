"""Paths that may be local or in a bucket, and writes that a crash cannot leave half done."""

import contextlib
import functools
import glob
import gzip
import hashlib
import http.client
import io
import json
import os
import shutil
import time
import urllib.request
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import fsspec
import platformdirs
from etils import epath
from tqdm import tqdm

from dream_jax.errors import DamagedError, UserError

PathLike = str | os.PathLike[str]

_SCHEMES = ("gs", "s3", "az", "hf")  # Those that etils knows. It takes any other for a folder.
_BUCKET_CLIENTS = ("gcsfs", "aiohttp", "google")


def is_remote(path: PathLike) -> bool:
    return "://" in str(path)


def as_path(path: PathLike) -> epath.Path:
    """An absolute path, which Orbax insists on."""
    if not is_remote(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if (scheme := str(path).partition("://")[0]) not in _SCHEMES:
        raise UserError(f"Cannot open {path}. Name a local path, or one in a bucket (gs://...).")
    # fsspec would remember a folder's content for ever, while other processes change it.
    fsspec.config.conf.setdefault(scheme, {})["use_listings_cache"] = False
    return epath.Path(path)


def size(path: epath.Path) -> int:
    """`epath.Path.stat` looks up the owner's name, which a container's user may not have."""
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def is_io_error(error: BaseException) -> bool:
    """A disk raises OSError, but a bucket's clients have errors of their own."""
    return isinstance(error, OSError) or type(error).__module__.startswith(_BUCKET_CLIENTS)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns a failed write into a message."""
    if is_remote(path) and set(str(path)).intersection("[*?#%"):
        # gcsfs deletes whatever a pattern matches, and TensorStore reads a name as a URL.
        raise UserError(f"Cannot write {path}: in a bucket, use a name with none of [ * ? # %.")
    try:
        yield
    except Exception as error:
        if not is_io_error(error):
            raise
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "a file stands where a folder must be"
        raise UserError(
            f"Cannot write {path}: {cause}. Check the path, the free space and any connection, "
            "and repeat the command."
        ) from error


def cache_folder(name: str) -> epath.Path:
    root = os.environ.get("DREAM_JAX_CACHE") or platformdirs.user_cache_dir("dream_jax")
    return as_path(root) / name


def move(source: epath.Path, target: epath.Path) -> None:
    """A file or a folder. In a bucket it copies and deletes, which the client can safely retry:
    after a lost reply, a second try at the bucket's own move would find no source."""
    if not is_remote(source):
        source.replace(target)
        return
    bucket, start = fsspec.url_to_fs(str(source))
    for name in bucket.find(start) or [start]:  # A missing source is then an error.
        bucket.cp_file(name, f"{target}{name.removeprefix(start)}")
    source.rmtree(missing_ok=True)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yields a scratch path, which takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        move(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: epath.Path, content: bytes) -> None:
    with writing(path):
        if is_remote(path):  # An object appears whole or not at all.
            path.write_bytes(content)
            return
        with replacing(path) as scratch:
            scratch.write_bytes(content)


def write_text(path: epath.Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: epath.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def _reading(path: epath.Path) -> Iterator[bytes]:
    """Only a missing file or bad content is damage. Any other failure to read may pass."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(f"{path} is missing.") from None
    try:
        yield gzip.decompress(content) if path.suffix == ".gz" else content
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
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


def read_json_lines(path: epath.Path, growing: bool = False) -> list[Any]:
    """The last line of a `growing` file may be half written, and counts only once it ends."""
    with _reading(path) as content:
        lines = content.split(b"\n")[: -1 if growing else None]
        return [json.loads(line) for line in lines if line.strip()]


def children(folder: epath.Path) -> list[epath.Path]:
    """Nothing, if there is no such folder. `exists` would also say so of one that fails to read."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def matching(folder: epath.Path, pattern: str) -> list[epath.Path]:
    """`epath.Path.glob` would take the folder's own name for a pattern too."""
    return sorted(epath.Path(glob.escape(str(folder))).glob(pattern))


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
    """A backbone's weights take seconds, so a local file is read again only once it changes."""
    # A second write within one tick of the clock would leave a file's time as it is.
    if is_remote(path) or time.time() - (status := os.stat(path)).st_ctime < 2:
        return _sha256.__wrapped__(path, None)
    return _sha256(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(1024)
def _sha256(path: epath.Path, version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, checksum: str | None, cure: str) -> epath.Path:
    """Once, into the cache. With no network it fails at once, where TFDS would retry for long."""
    name = url.rpartition("/")[2]
    key = checksum or hashlib.sha256(url.encode()).hexdigest()
    path = cache_folder("downloads") / key[:16] / name
    if path.exists():
        return path
    try:
        with replacing(path) as scratch:
            with urllib.request.urlopen(url, timeout=30) as response:
                length = response.length
                progress = tqdm.wrapattr(response, "read", length, desc=name, disable=None)
                with progress as source, scratch.open("wb") as target:
                    shutil.copyfileobj(source, target)
            if length and size(scratch) != length:
                raise OSError("the connection closed early")
            if checksum and sha256(scratch) != checksum:
                raise OSError("the file does not match its checksum")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {url} ({error}). {cure}") from None
    return path
