"""Checks where a command will write, before its work. We replace only files that we wrote."""

import os
import re
import uuid

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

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
