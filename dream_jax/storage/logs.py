"""Files that grow while a run trains. A write that fails raises or warns, and never blocks."""

import os
import threading

from etils import epath

from dream_jax.console import warn
from dream_jax.storage import files, locking

_UPLOAD_SECONDS = 10.0


class LocalLog:
    """Appends in place, so that `tail -f` follows it, even across a resume."""

    def __init__(self, path: epath.Path, kept: bytes):
        self._path = path
        with files.writing(path):
            if not path.exists() or not path.read_bytes().startswith(kept):  # New, or edited.
                files.write_bytes(path, kept)
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            self._file.truncate(len(kept))

    def append(self, content: bytes) -> None:
        with files.writing(self._path):
            while content:  # A disk that fills takes a part, and fails on the rest.
                content = content[self._file.write(content) :]

    def flush(self) -> None:
        with files.writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with files.writing(self._path):
            self._file.close()


class BucketLog:
    """A bucket cannot append, so a thread uploads the whole file now and then."""

    def __init__(self, path: epath.Path, kept: bytes, run_folder: epath.Path):
        self._path, self._run_folder, self._content = path, run_folder, bytearray(kept)
        self._uploaded, self._failed = -1, False
        self._uploading, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._upload_until_closed, daemon=True).start()

    def append(self, content: bytes) -> None:
        self._content += content

    def flush(self) -> None:
        self._failed = True
        self._upload()
        self._failed = False

    def close(self) -> None:
        self._closed.set()
        if not self._failed:  # The run is ending with that error, and need not wait for it again.
            self.flush()

    def _upload(self) -> None:
        with self._uploading:
            if len(content := bytes(self._content)) != self._uploaded:
                locking.check_held(self._run_folder)
                files.write_bytes(self._path, content)
                self._uploaded = len(content)

    def _upload_until_closed(self) -> None:
        while not self._closed.wait(_UPLOAD_SECONDS):
            try:
                self._upload()
            except Exception as error:  # Nothing is lost, and the next `flush` decides.
                warn(f"Will try again to upload {self._path}: {error.__cause__ or error}")


def open_log(path: epath.Path, kept: bytes, run_folder: epath.Path) -> LocalLog | BucketLog:
    """The file starts again from `kept`."""
    return BucketLog(path, kept, run_folder) if files.is_remote(path) else LocalLog(path, kept)
