"""How a scorer that follows a run tells the trainer that it lives, and what it has scored.

Each follower rewrites one note in RUN/followers/. The trainer only reads them, and never waits.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files, locking

FOLDER = "followers"
GRACE_SECONDS = 120.0  # Time enough to start a follower again, and too little to fill a disk.
_BEAT_SECONDS = 2.0

Figures = dict[str, Any]  # A step's `line` for the log, and `dev_hash`. Empty if it is not dev.


def _notes(run: epath.Path) -> list[dict[str, Any]]:
    return [files.read_json(path) for path in files.matching(run / FOLDER, "[0-9a-f]*.json")]


def is_awaited(run: epath.Path) -> Callable[[int], bool]:
    """Tells the steps that a live follower has yet to score."""
    live = [note for note in _notes(run) if time.time() - note["heard"] < GRACE_SECONDS]
    return lambda step: any(str(step) not in note["scored"] for note in live)


def dev_figures(run: epath.Path) -> dict[int, Figures]:
    """By step. All are on the same questions, or they would not compare."""
    found = [each for note in _notes(run) for each in note["scored"].values() if each]
    return {x["line"]["step"]: x["line"] for x in found if x["dev_hash"] == found[0]["dev_hash"]}


class Follower:
    """A repeated command has the same `name`, and so goes on with its earlier note."""

    def __init__(self, run: epath.Path, name: str):
        self._run, self._path = run, run / FOLDER / f"{name}.json"
        self._writing, self.ended = threading.Lock(), threading.Event()
        self.scored = files.read_json(self._path)["scored"] if self._path.exists() else {}
        self.tell({})
        threading.Thread(target=self._beat, daemon=True).start()

    def tell(self, scored: dict[str, Figures]) -> None:
        # A run may have yet to be made, or be someone else's and so read-only. It is still scored.
        with self._writing, contextlib.suppress(UserError, OSError):
            self.scored |= scored
            if (self._run / "run.json").exists() or locking.is_held(self._run):
                files.write_json(self._path, {"heard": time.time(), "scored": self.scored})

    def _beat(self) -> None:
        while not self.ended.wait(_BEAT_SECONDS):
            self.tell({})
