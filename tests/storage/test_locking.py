import errno
import fcntl
import threading

import pytest

from dream_jax.errors import UserError
from dream_jax.storage import files, locking
from tests import helpers


@pytest.fixture
def folder(tmp_path):
    return files.as_path(tmp_path)


def is_refused(folder, heartbeat=2):
    try:
        with locking.lease(folder, heartbeat):
            return False
    except locking.TakenError:
        return True


def test_a_lease_holds_while_it_beats_and_not_after(folder):
    with locking.lease(folder, 0.2):
        assert is_refused(folder)
    (folder / ".lease").write_text("0" * 32)  # As a crash of the first release left it.
    assert not is_refused(folder, 0.01)


def test_a_lease_outlives_failed_beats_of_any_kind(folder, monkeypatch, capsys):
    write, failures = files.write_text, [Exception("Service Unavailable, 503")] * 2

    def failing(path, text):
        if failures:
            raise failures.pop()
        write(path, text)

    with locking.lease(folder, 0.02):
        monkeypatch.setattr(files, "write_text", failing)
        helpers.wait_for(lambda: not failures)
        assert is_refused(folder)
        locking.check_held(folder)
    assert "Could not renew" in capsys.readouterr().err


def test_a_holder_that_was_cut_off_and_replaced_stops_and_leaves_the_lease(folder, monkeypatch):
    monkeypatch.setattr(locking._Lease, "beat_until", lambda *_: None)
    with locking.lease(folder, 0.01):
        (folder / ".lease").write_text("1" * 32)
        threading.Event().wait(0.03)
        with pytest.raises(locking.TakenError, match="taken over"):
            locking.check_held(folder)
    assert (folder / ".lease").read_text() == "1" * 32


def test_a_disk_with_no_flock_gets_a_lease_that_no_crash_leaves_stale(folder, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locking, "_HEARTBEAT_SECONDS", 0.02)
    (folder / ".lock").write_text("123\nanother-host\n")
    with locking.exclusive(folder):
        assert is_refused(folder)


def test_a_holder_that_cannot_tell_whether_it_still_holds_names_the_folder(folder, monkeypatch):
    monkeypatch.setattr(locking._Lease, "beat_until", lambda *_: None)
    with locking.lease(folder, 0.01):
        (folder / ".lease").unlink()
        (folder / ".lease").mkdir()  # So that reading it fails.
        threading.Event().wait(0.03)
        with pytest.raises(UserError, match=f"Cannot write in {folder}"):
            locking.check_held(folder)


def test_a_follower_can_tell_whether_a_trainer_lives(tmp_path):
    folder = files.as_path(tmp_path / "run")
    assert not locking.is_held(folder) and not folder.exists()
    for holding in (locking.exclusive(folder), locking.lease(folder, 0.05)):
        with holding:
            assert locking.is_held(folder)
        assert not locking.is_held(folder)
    (folder / ".lease").write_text(f"{'0' * 32} 1.0")  # Of one that was killed long ago.
    assert not locking.is_held(folder)
