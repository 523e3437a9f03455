"""Keeps a second trainer out of a run folder, with no stale lock to clear after a crash."""

import contextlib
import errno
import fcntl
import re
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.storage import files, outputs

_HEARTBEAT_SECONDS = 10.0
_TAKEN = "Another trainer is running in {}. Stop it, or use a new --workdir."
_LEASES: dict[epath.Path, "_Lease"] = {}


class TakenError(UserError):
    """A live process holds the folder."""


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    outputs.claim_folder(folder)
    with contextlib.ExitStack() as stack:
        if files.is_remote(folder) or not _lock(folder, stack):
            stack.enter_context(lease(folder, _HEARTBEAT_SECONDS))
        yield


def _lock(folder: epath.Path, stack: contextlib.ExitStack) -> bool:
    """False on a disk with no `flock`, as some Lustre and NFS mounts are. It writes nothing."""
    file = stack.enter_context(open(folder / ".lock", "ab"))  # noqa: SIM115
    for _ in range(10):  # The wait outlasts a look by `is_held`.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.05)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            return False
    raise TakenError(_TAKEN.format(folder))


def is_held(folder: epath.Path) -> bool:
    """Whether a live trainer has the folder."""
    if beat := _Lease(folder, _HEARTBEAT_SECONDS).read():
        return time.time() - float(beat.split()[-1]) < 6 * _HEARTBEAT_SECONDS
    try:
        with open(folder / ".lock", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_held(folder: epath.Path) -> None:
    """Call before a write. A holder that was cut off for long may have been replaced."""
    if held := _LEASES.get(folder):
        with files.writing(f"in {folder}"):
            held.check()


class _Lease:
    """A file that names its holder, who keeps rewriting it."""

    def __init__(self, folder: epath.Path, heartbeat: float):
        self.path, self._heartbeat = folder / ".lease", heartbeat
        self._holder, self._written = uuid.uuid4().hex, 0.0

    def read(self) -> str:
        try:
            content = self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return ""
        if not re.fullmatch(rb"([0-9a-f]{32}( [0-9.]+)?)?", content):
            raise UserError(f"{self.path} is not ours to replace. Move it.")
        return content.decode()

    def is_ours(self) -> bool:
        return self.read().startswith(self._holder)

    def write(self) -> None:
        began = time.time()  # Unlike the monotonic clock, this runs while a machine sleeps.
        files.write_text(self.path, f"{self._holder} {began}")
        self._written = began

    def check(self) -> None:
        if time.time() - self._written > 2 * self._heartbeat and not self.is_ours():
            raise TakenError(f"This stops, as another trainer has taken over {self.path.parent}.")

    def beat_until(self, released: threading.Event) -> None:
        while not released.wait(self._heartbeat):
            try:
                if not self.is_ours():
                    self._written = 0
                    return
                self.write()
            except Exception as error:  # Whatever it is, the next beat must still come.
                warn(f"Could not renew {self.path}, and will try again: {error}")


@contextlib.contextmanager
def lease(folder: epath.Path, heartbeat: float) -> Iterator[None]:
    """Stands in for a lock. A newcomer watches the file, and takes it only if it stays still."""
    held = _Lease(folder, heartbeat)
    if before := held.read():
        for _ in range(6):
            time.sleep(heartbeat / 2)
            if not (now := held.read()):
                break
            if now != before:
                raise TakenError(_TAKEN.format(folder))
    held.write()
    time.sleep(heartbeat / 5)  # Of two that came at once, the later writer stays.
    if not held.is_ours():
        raise TakenError(_TAKEN.format(folder))
    released = threading.Event()
    thread = threading.Thread(target=held.beat_until, args=[released], daemon=True)
    thread.start()
    _LEASES[folder] = held
    try:
        yield
    finally:
        del _LEASES[folder]
        released.set()
        thread.join(heartbeat)
        with contextlib.suppress(Exception):  # A lease that stays only delays the next start.
            if not thread.is_alive() and held.is_ours():
                held.path.unlink()
