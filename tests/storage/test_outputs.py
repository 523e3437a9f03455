"""No command replaces a file that it did not write."""

import os
import shutil

import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import outputs
from dream_jax.storage.runs import Run
from tests import helpers

OURS = "calibration"


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-1.tar.gz", tmp_path, filter="data")
    return tmp_path


def test_a_new_path_an_empty_file_and_our_own_file_are_free(tmp_path):
    path = outputs.claim(tmp_path / "new/out.json", OURS)
    assert os.listdir(tmp_path / "new") == []
    for text in ("", '{\n  "format_version": 1,\n  "temperature": 2}'):
        path.write_text(text)
        assert outputs.claim(path, OURS).read_text() == text


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text('{"format_version": 1}'),
        lambda path: path.write_text('{"mine": {"format_version": 1, "temperature": 2}}'),
        lambda path: path.write_bytes(b"\xff\x00"),
        lambda path: path.symlink_to("nowhere"),
        os.mkdir,
        os.mkfifo,
    ],
)
def test_anything_else_is_refused(make, tmp_path):
    make(tmp_path / "out.json")
    with pytest.raises(UserError, match="will not be replaced"):
        outputs.claim(tmp_path / "out.json", OURS)


@pytest.mark.parametrize("name", ["file/out.json", "file/deeper/out.json", "x" * 300])
def test_a_path_that_cannot_be_written_is_refused(name, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UserError, match="Cannot write"):
        outputs.claim(tmp_path / name, OURS)


@pytest.mark.parametrize("name", ["metrics.json", "predictions.jsonl"])
def test_predictions_replace_an_earlier_releases_and_no_one_elses(name, released):
    folder = released / "decoder/dev"
    predictions = Predictions.read(folder)
    predictions.write(folder)
    (folder / name).write_text('{"accuracy": 0.5}')
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(UserError, match=name):
        predictions.write(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    "name",
    ["flags.txt", "run.json", "metrics.jsonl", "checkpoints/a.deleting", "tensorboard", ".lock"],
)
def test_train_leaves_a_users_file_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1}')
    with pytest.raises(UserError, match=name):
        dream_jax.train(helpers.tiny(), "sample", tmp_path)
    assert (tmp_path / name).read_text() == '{"format_version": 1}'


def test_a_released_run_is_ours_until_its_flags_are_replaced(released):
    assert all(Run(path.parent).has_begun() for path in released.glob("*/run.json"))
    (released / "reader/flags.txt").write_text("my notes")
    with pytest.raises(UserError, match=r"flags\.txt"):
        Run(released / "reader").has_begun()


def test_an_address_that_is_no_bucket_is_refused():
    with pytest.raises(UserError, match="Name a local path"):
        outputs.claim_folder("ftp://127.0.0.1/out")
