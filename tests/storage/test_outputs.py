"""No command replaces a file that it did not write."""

import dataclasses
import itertools
import json
import os
import shutil

import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files, outputs
from dream_jax.storage.runs import Run
from dream_jax.workflows.runner import Split, score_file
from tests import helpers

OURS = "calibration"


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-1.tar.gz", tmp_path, filter="data")
    return tmp_path


def test_a_new_path_an_empty_file_and_our_own_file_are_free(tmp_path):
    path = outputs.reserve_file(tmp_path / "new/out.json", OURS)
    assert os.listdir(tmp_path / "new") == []
    path.write_text("")
    for text in ("first", "second"):
        outputs.write_file(path, OURS, text)
        assert path.read_text() == text
    outputs.write_file(path, OURS, None)
    assert os.listdir(tmp_path / "new") == [outputs.MANIFEST]


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("ours, and edited"),
        lambda path: outputs.write_file(path, "stats", "of another command"),
        lambda path: path.write_bytes(b"\xff\x00"),
        lambda path: path.symlink_to("nowhere"),
        os.mkdir,
        os.mkfifo,
    ],
)
def test_anything_else_is_refused(make, tmp_path):
    outputs.write_file(tmp_path / "out.json", OURS, "ours")
    (tmp_path / "out.json").unlink()
    make(tmp_path / "out.json")
    with pytest.raises(UserError, match="will not be replaced"):
        outputs.reserve_file(tmp_path / "out.json", OURS)


@pytest.mark.parametrize("name", ["file/out.json", "file/deeper/out.json", "x" * 300])
def test_a_path_that_cannot_be_written_is_refused(name, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UserError, match="Cannot write"):
        outputs.reserve_file(tmp_path / name, OURS)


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


@pytest.mark.parametrize("beside_our_metrics", [False, True])
def test_another_tools_predictions_are_not_replaced(beside_our_metrics, released):
    folder = released / "decoder/dev"
    ours, path = Predictions.read(folder), folder / "predictions.jsonl"
    lines = [json.loads(line) | {"rationale": "Mine."} for line in path.read_text().splitlines()]
    path.write_text(theirs := "\n".join(map(json.dumps, lines)))
    if not beside_our_metrics:
        (folder / "metrics.json").unlink()
    with pytest.raises(UserError, match=r"predictions\.jsonl.* will not be replaced"):
        ours.write(folder)
    assert path.read_text() == theirs


def test_imported_scores_never_replace_their_own_file(tmp_path):
    dream_jax.evaluate(dream_jax.load("dsw"), "sample").write(tmp_path)
    (link := tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(UserError, match="--output would replace"):
        score_file(tmp_path / "predictions.jsonl", Split.load("sample", "dev"), output=link)


@pytest.mark.parametrize("moves", [0, 1])
def test_a_kill_never_leaves_new_rows_under_old_metrics(moves, tmp_path, monkeypatch):
    old = dream_jax.evaluate(dream_jax.load("dsw"), "sample")
    rows = [dataclasses.replace(row, scores=[2 * x for x in row.scores]) for row in old.rows]
    new = Predictions(rows, old.metrics | {"name": "as accurate"})
    old.write(tmp_path)
    count, move = itertools.count(), files.move

    def killed(source, target):
        if next(count) == moves:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(files, "move", killed)
    with pytest.raises(KeyboardInterrupt):
        new.write(tmp_path)
    with pytest.raises(UserError, match=r"no metrics\.json"):
        Predictions.read(tmp_path)
    new.write(tmp_path)
    assert Predictions.read(tmp_path).name == "as accurate"


@pytest.mark.parametrize(
    "name",
    ["flags.txt", "run.json", "metrics.jsonl", "checkpoints/a.deleting", "tensorboard"],
)
def test_train_leaves_a_users_file_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1}')
    with pytest.raises(UserError, match=name):
        dream_jax.train(helpers.tiny(), "sample", tmp_path)
    assert (tmp_path / name).read_text() == '{"format_version": 1}'


def test_a_users_file_may_serve_as_the_lock(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    dream_jax.train(dream_jax.load_config("dsw"), "sample", tmp_path)
    assert (tmp_path / ".lock").read_text() == "mine"


def test_a_released_run_is_ours_until_its_flags_are_replaced(released):
    assert all(Run(path.parent).has_begun() for path in released.glob("*/run.json"))
    (released / "reader/flags.txt").write_text("my notes")
    with pytest.raises(UserError, match=r"flags\.txt"):
        Run(released / "reader").has_begun()


def test_an_address_that_is_no_bucket_is_refused():
    with pytest.raises(UserError, match="Name a local path"):
        outputs.claim_folder("ftp://127.0.0.1/out")
