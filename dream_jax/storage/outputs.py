"""The one rule for whose file it is: a command replaces only what it wrote, and nobody has edited.

Each folder that we write in has a hidden manifest, with a line for each file written: its hash,
the kind of output that it belongs to, and its name. Whatever that does not list is the user's.
"""

import contextlib
import hashlib
import os
import stat
import uuid
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

MANIFEST = ".dream_jax-manifest"

# A path is a finished file on the same disk, which is moved in. None removes an earlier file.
Content: TypeAlias = str | bytes | epath.Path | None


def reserve(folder: files.PathLike, kind: str, names: Iterable[str] = ()) -> epath.Path:
    """Call before the work: it makes the folder, and refuses what `write` would refuse."""
    place = files.as_path(folder)
    if theirs := [name for name in names if not _may_replace(place, kind, name)]:
        raise UserError(
            f"{place} holds {', '.join(theirs)}, which will not be replaced: it has been edited, "
            "or this command has no record of writing it. Move or delete that, or name another "
            "place."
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
    return (folder / name).exists() and _may_replace(folder, kind, name)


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
    # Another worker may be replacing the file just now, so it can vanish at any point.
    with files.writing(path), contextlib.suppress(FileNotFoundError):
        if not files.is_remote(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            return False
        is_empty = not files.size(path)  # It has nothing to lose.
        return is_empty or _entry(files.sha256(path), kind, name) in _manifest(folder)
    return True
