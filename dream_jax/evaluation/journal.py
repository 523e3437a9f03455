"""The batches that a scoring has finished, on disk, so that it can go on after a kill."""

import contextlib
import time
from typing import Any

from etils import epath

from dream_jax.console import warn
from dream_jax.errors import DamagedError, UserError
from dream_jax.storage import files

SAVE_SECONDS = 20.0


class Journal:
    """Its path names the system and the questions, so that it serves no other scoring."""

    def __init__(self, path: epath.Path):
        self.path, self._saved_at = path, time.monotonic()
        self.passes: dict[str, list[Any]] = {}  # The batches of each pass over some questions.
        with contextlib.suppress(DamagedError, OSError):  # With none, the scoring starts anew.
            self.passes = files.read_json(path)

    def save_if_due(self) -> bool:
        if is_due := time.monotonic() - self._saved_at >= SAVE_SECONDS:
            try:
                files.write_json(self.path, self.passes)
            except UserError as error:
                warn(f"The scoring goes on, but could not resume from here. {error}")
            self._saved_at = time.monotonic()
        return is_due

    def discard(self) -> None:
        if self.path.exists():
            self.path.unlink(missing_ok=True)
