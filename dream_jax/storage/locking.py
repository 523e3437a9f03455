"""Keeps a second trainer out of a run folder, with no stale lock to clear after a crash."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files

_HEARTBEAT_SECONDS = 10.0


def _taken(folder: epath.Path) -> UserError:
    return UserError(f"Another trainer is running in {folder}. Stop it, or use a new --workdir.")


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    if files.is_remote(folder):
        with lease(folder, _HEARTBEAT_SECONDS):
            yield
        return
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise _taken(folder) from None
    with held:
        yield


@contextlib.contextmanager
def lease(folder: epath.Path, heartbeat: float) -> Iterator[None]:
    """Buckets have no locks. The holder keeps rewriting a file, and a newcomer watches it."""
    path = folder / ".lease"
    if path.exists():
        before = path.read_text()
        time.sleep(3 * heartbeat)
        if path.exists() and path.read_text() != before:
            raise _taken(folder)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(heartbeat):
            with contextlib.suppress(OSError):  # The next beat tries again.
                path.write_text(uuid.uuid4().hex)

    path.write_text(uuid.uuid4().hex)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        path.unlink(missing_ok=True)
