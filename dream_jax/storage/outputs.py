"""The one rule for whose file it is: a command replaces only what it wrote, and nobody has edited.

Each folder that we write in has a hidden manifest, with a line for each file written: its hash,
the kind of output that it belongs to, and its name. Whatever that does not list is the user's.
"""

import contextlib
import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Mapping

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

MANIFEST = ".dream_jax-manifest"

# A path is a finished file on the same disk, which is moved in. None removes an earlier file.
Content = str | bytes | epath.Path | None


def reserve(folder: files.PathLike, kind: str, names: Iterable[str] = ()) -> epath.Path:
    """Call before the work: it makes the folder, and refuses what `write` would refuse."""
    place = files.as_path(folder)
    with files.writing(f"in {place}"):
        if theirs := [name for name in names if not _may_replace(place, kind, name)]:
            raise UserError(
                f"{place} holds {', '.join(theirs)}, which will not be replaced: it has been "
                "edited, or this command has no record of writing it. Move or delete that, or "
                "name another place."
            )
    return claim_folder(place)


def write(folder: files.PathLike, kind: str, contents: Mapping[str, Content]) -> None:
    """Writes the files of one output, whose names may have subfolders.

    Nothing is replaced until all are whole. The last name is the first to go and the last to
    come, and the rest go before any comes, so that a kill never leaves old files beside new ones.
    """
    place = reserve(folder, kind, contents)
    staged: dict[str, epath.Path] = {}
    with files.writing(f"in {place}"), contextlib.ExitStack() as scratch_files:
        hashes = {}
        for name, content in contents.items():
            if isinstance(content, str | bytes):
                data = content.encode() if isinstance(content, str) else content
                staged[name] = place / f".unfinished-{uuid.uuid4().hex[:8]}"
                scratch_files.callback(staged[name].unlink, missing_ok=True)
                staged[name].write_bytes(data)
                hashes[name] = hashlib.sha256(data).hexdigest()
            elif content:
                staged[name], hashes[name] = content, files.sha256(content)
        adopt(place, kind, hashes)  # First, so that a repeat knows what a kill left.
        for name in reversed(list(contents)):
            if list(contents) != [name] or name not in staged:  # One alone is swapped in one move.
                (place / name).unlink(missing_ok=True)
        for name, path in staged.items():
            if not files.is_remote(place):
                (place / name).parent.mkdir(parents=True, exist_ok=True)
            files.move(path, place / name)


def reserve_file(path: files.PathLike, kind: str) -> epath.Path:
    """`reserve` for an output that is one file."""
    file = files.as_path(path)
    return reserve(file.parent, kind, [file.name]) / file.name


def write_file(path: files.PathLike, kind: str, content: Content) -> None:
    file = files.as_path(path)
    write(file.parent, kind, {file.name: content})


def is_ours(folder: epath.Path, kind: str, name: str) -> bool:
    """Whether the file is there, and just as an output of this kind had it."""
    path = folder / name
    is_file = path.exists() and not path.is_dir() if files.is_remote(path) else os.path.isfile(path)
    return is_file and _entry(files.sha256(path), kind, name) in _manifest(folder)


def adopt(folder: epath.Path, kind: str, hashes: Mapping[str, str]) -> None:
    """Lists files as ours, by their SHA-256."""
    listed = _manifest(folder)
    entries = (_entry(digest, kind, name) for name, digest in hashes.items())
    if not (added := b"".join(entry for entry in entries if entry not in listed)):
        return
    with files.writing(folder / MANIFEST):
        if files.is_remote(folder):
            (folder / MANIFEST).write_bytes(listed + added)
        else:  # Appending loses nothing to another command that writes in this folder too.
            with open(folder / MANIFEST, "ab") as file:
                file.write(added)


def claim_folder(path: files.PathLike) -> epath.Path:
    """Makes the folder, and refuses unless a file can be written in it."""
    folder = files.as_path(path)
    probe = folder / f".probe-{uuid.uuid4().hex[:8]}"
    with files.writing(f"in {folder}"):
        if not files.is_remote(folder):  # gcsfs would create a bucket whose name was mistyped.
            folder.mkdir(parents=True, exist_ok=True)
        try:
            probe.write_text("probe")
        finally:
            probe.unlink(missing_ok=True)
    return folder


def _entry(digest: str, kind: str, name: str) -> bytes:
    return os.fsencode(f"{digest} {kind} {name}\n")


def _manifest(folder: epath.Path) -> bytes:
    try:
        return (folder / MANIFEST).read_bytes()
    except FileNotFoundError:
        return b""


def _may_replace(folder: epath.Path, kind: str, name: str) -> bool:
    path = folder / name
    try:
        if not files.is_remote(path):
            os.lstat(path)  # Unlike `exists`, it sees a broken link, and a name that is too long.
            if not os.path.isfile(path):
                return False
        return not files.size(path) or is_ours(folder, kind, name)  # An empty one loses nothing.
    except FileNotFoundError:
        return True


# What follows goes once its callers use the manifest.
_OPENING_BYTES = 4096


def _json(*keys: str) -> str:
    """A JSON object whose first key is `keys[0]`, with the others after it."""
    return r"(?s)\A\{\s*" + ".*".join(f'"{key}":' for key in keys)


# Each kind of file that we write, and what the start of one holds.
_OPENINGS = {
    "run": _json("format_version", "version", "data", "finished"),
    "flags": r"\A--config=.*\n--data=.*\n--workdir=",
    "lock": r"\A\d+\n",  # filelock may note its process there.
    "lease": r"\A[0-9a-f]{32}\b",
    "metrics": _json("format_version", "accuracy", "labelled", "truncated"),
    "predictions": _json("dialogue_id", "question_index", "scores", "prediction"),
    "calibration": _json("format_version", "temperature"),
    "export": _json("format_version"),
    "stats": _json("format_version", "is_dream"),
    "overlap": _json("overlap_format_version"),
    "cost": _json("cost_format_version"),
    "program": r"\AHloModule jit__train_step",
    "diverged": _json("diverged"),
    "sweep": _json("sweep_format_version"),
    "sweep page": r"\A# Sweep of .*\n\n## Dev accuracy \(%\)",
    "paper tables": r"\A## Table 8: accuracy \(%\) on ",
    "report": _json("report_format_version"),
    "report page": "<title>dream_jax report</title>",
    "plot": "dream_jax report",
}


def claim(path: files.PathLike, kind: str) -> epath.Path:
    """Refuses unless `path` can be written, and holds nothing or a file of ours of this kind."""
    claimed = files.as_path(path)
    check_ours(claimed, kind)
    claim_folder(claimed.parent)
    return claimed


def check_ours(path: epath.Path, kind: str) -> None:
    """`claim` without the test of writing, for further files in a folder that is claimed."""
    if not files.is_remote(path):
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}. Name another.") from None
    elif not path.exists():
        return
    if not path.is_dir() if files.is_remote(path) else os.path.isfile(path):
        with path.open("rb") as file:
            # A PDF keeps its metadata at its end.
            start = file.read(-1 if kind == "plot" else _OPENING_BYTES).decode(errors="replace")
        # An empty file has nothing to lose.
        if not start or re.search(_OPENINGS[kind], start):
            return
    raise UserError(
        f"{path} is not a file that this command wrote, so it will not be replaced. "
        "Move it, or name another place."
    )
