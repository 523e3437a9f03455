"""Folders with awkward names."""

import pytest

from dream_jax.errors import UserError
from dream_jax.storage import files, locking, logs


@pytest.mark.parametrize("name", ["run[1]", "r*", "run?", "50% #1", "%41", "[!a] 测试"])
def test_a_folders_name_is_never_a_pattern(name, tmp_path):
    for each in ("run1", "A", name):
        folder = files.as_path(tmp_path / each)
        with locking.exclusive(folder):
            assert locking.is_held(folder)
            files.write_json(folder / "a/metrics.json", each)
            logs.open_log(folder / "log", b"kept", folder).close()
        files.move(folder / "a", folder / "b")
    [found] = files.matching(folder, "*/metrics.json")
    assert found == folder / "b/metrics.json" and files.read_json(found) == name


@pytest.mark.parametrize("name", ["run[1]", "r*", "run?", "run#1", "%41"])
def test_a_name_that_a_buckets_client_would_misread_is_refused_before_any_request(name):
    with pytest.raises(UserError, match="in a bucket, use a name"), files.writing(f"gs://b/{name}"):
        pytest.fail("It went on to write.")
