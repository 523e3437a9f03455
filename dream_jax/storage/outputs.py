"""Checks where a command will write, before its work. We replace only files that we wrote."""

import os
import re
import uuid

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

_OPENING_BYTES = 4096


def claim(path: files.PathLike, opening: str) -> epath.Path:
    """Refuses unless `path` can be written, and holds nothing or a file of ours.

    `opening` is a regular expression that finds our mark near the start of such a file, as every
    release has written it.
    """
    claimed = files.as_path(path)
    check_ours(claimed, opening)
    claim_folder(claimed.parent)
    return claimed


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


def check_ours(path: epath.Path, opening: str) -> None:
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
            start = file.read(_OPENING_BYTES).decode(errors="replace")
        if not start or re.search(opening, start):  # An empty file has nothing to lose.
            return
    raise UserError(
        f"{path} is not a file that this command wrote, so it will not be replaced. "
        "Move it, or name another place."
    )


def json_opening(*keys: str) -> str:
    """The `opening` of a JSON object whose first key is `keys[0]`, with the others after it."""
    return r"(?s)\A\{\s*" + ".*".join(f'"{re.escape(key)}":' for key in keys)
