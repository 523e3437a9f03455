"""Scoring that resumes, follows a run, and covers many systems and sets."""

import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest

import dream_jax
from dream_jax import UserError, plugins, systems
from dream_jax.evaluation import predictions
from dream_jax.evaluation.comparison import summary
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import locking
from dream_jax.storage.runs import Run, find_checkpoint
from dream_jax.training.engine import Engine
from dream_jax.training.spare import Spare
from dream_jax.workflows import evaluate as evaluating
from dream_jax.workflows.calibrate import calibrate
from dream_jax.workflows.evaluate import evaluate_all, short_names
from dream_jax.workflows.runner import Job, Runner, Split, score
from tests import helpers


def evaluated(run, output, steps="best"):
    return evaluate_all([], [run], [("sample", "dev")], output, steps=steps)


@pytest.fixture(scope="module")
def dev():
    return Split.load("sample", "dev")


@pytest.fixture
def rule_run(tmp_path):
    dream_jax.train(dream_jax.load_config("dsw"), "sample", tmp_path / "run")
    return Run(tmp_path / "run")


@pytest.fixture
def batches(monkeypatch):
    """Counts the batches that are scored, and stops the scoring once `left` of them are."""
    count, original = {"scored": 0, "left": -1}, Engine.answer_batches

    def counted(*arguments):
        for answers in original(*arguments):
            if not count["left"]:
                raise KeyboardInterrupt
            count.update(scored=count["scored"] + 1, left=count["left"] - 1)
            yield answers

    monkeypatch.setattr(Engine, "answer_batches", counted)
    monkeypatch.setattr(predictions, "SAVE_SECONDS", 0)
    return count


def test_scoring_that_is_stopped_ten_times_ends_the_same(tiny_run, dev, batches, tmp_path, capsys):
    system, whole, broken = dream_jax.load(tiny_run), tmp_path / "whole", tmp_path / "broken"
    score(system, dev, whole, explain=True)
    needed, batches["scored"] = batches["scored"], 0
    assert "scoring: 100%" in capsys.readouterr().err  # Which is no terminal.
    for batches["left"] in np.random.default_rng(0).integers(1, needed // 10 + 1, 10):
        with pytest.raises(KeyboardInterrupt):
            score(system, dev, broken, explain=True)
    batches["left"] = -1
    score(system, dev, broken, explain=True)
    assert batches["scored"] == needed
    ours, theirs = ({x.name: x.read_bytes() for x in each.iterdir()} for each in (broken, whole))
    assert ours == theirs


def test_another_step_takes_nothing_from_a_stopped_scoring(tiny_run, dev, batches):
    first, second = map(dream_jax.load, Run(tiny_run).step_folders())
    expected, batches["left"] = score(second, dev).rows, 2
    with pytest.raises(KeyboardInterrupt):
        score(first, dev)
    batches["left"] = -1
    assert score(second, dev).rows == expected


def test_checkpoints_share_their_step_and_what_is_done_is_skipped(tiny_run, dev, batches, tmp_path):
    spare, checkpoints = Spare(), Run(tiny_run).checkpoints()
    first, second = (systems.build(each.config, each, spare) for each in checkpoints)
    assert first._score.engine.score_step is second._score.engine.score_step
    alone = dream_jax.load(checkpoints[1].path).answer(dev.questions)
    assert first.answer(dev.questions) != second.answer(dev.questions) == alone
    cut = systems.checkpoint_config(checkpoints[0], {"model.max_tokens": 999})
    other = systems.build(cut, checkpoints[0], spare)
    assert other._score.engine.score_step is not first._score.engine.score_step

    def scored(config, data):
        before = batches["scored"]
        Runner().run([Job(config, data, "dev", tmp_path / "out", checkpoints[0])])
        return batches["scored"] > before

    config = checkpoints[0].config
    fewer = helpers.write_dream(tmp_path / "fewer.json", dev.questions[:-1])
    renamed = systems.checkpoint_config(checkpoints[0], {"name": "new"})
    cases = (config, "sample"), (renamed, "sample"), (config, fewer), (cut, fewer)
    assert [scored(*case) for case in cases] == [True, False, True, True]


def test_a_system_has_its_given_name_or_else_its_run_folders(rule_run, tmp_path):
    dream_jax.train(dream_jax.load_config("dsw", {"name": "wm"}), "sample", tmp_path / "named")
    runs = [rule_run.path, tmp_path / "named"]
    results = evaluate_all(["sw"], runs, [("sample", "dev"), ("sample", "test")], tmp_path / "out")
    named = [(each.name, each.metrics["split"]) for each in results]
    assert named == [(name, x) for x in ("dev", "test") for name in ("sw", "run", "wm")]
    assert Predictions.read(tmp_path / "out/sample-test/run").name == "run"
    assert dream_jax.evaluate(dream_jax.load(rule_run.step_folders()[0]), "sample").name == "run"


def test_a_result_says_that_its_run_is_unfinished_for_as_long_as_it_is(rule_run, dev, tmp_path):
    def saved():
        evaluated(rule_run.path, tmp_path / "out")
        return Predictions.read(tmp_path / "out")

    rule_run.mark(finished=False)
    assert summary([saved(), ensemble([saved()], "vote")]).count("unfinished") == 2
    rule_run.mark(finished=True)
    calibrate(find_checkpoint(rule_run.path), "sample", {})
    assert "unfinished" not in summary([saved()]) and saved().has_probabilities


def test_following_waits_for_a_live_trainer_and_for_nothing_else(
    rule_run, dev, tmp_path, monkeypatch
):
    def follow(path):
        return evaluated(path, tmp_path / "out", "follow")

    def finish(_):
        assert Predictions.read(tmp_path / "out/0").metrics["unfinished"]
        rule_run.mark(finished=True)

    monkeypatch.setattr(evaluating, "PATIENCE_SECONDS", 0)
    rule_run.mark(finished=False)
    with locking.exclusive(rule_run.path):
        monkeypatch.setattr(
            evaluating, "time", SimpleNamespace(sleep=finish, monotonic=time.monotonic)
        )
        assert len(follow(rule_run.path)) == 1
    assert "unfinished" not in Predictions.read(tmp_path / "out/0").metrics

    rule_run.mark(finished=False)
    for path, message in [
        (tmp_path / "mistyped", "holds no checkpoints"),
        (rule_run.checkpoints_folder / "0", "is one step"),
        (rule_run.path, "has no trainer"),
    ]:
        with pytest.raises(UserError, match=message):
            follow(path)
    monkeypatch.setattr(evaluating, "PATIENCE_SECONDS", float("inf"))
    rule_run.mark(diverged="The loss is not finite.")
    with pytest.raises(UserError, match="has diverged"):
        follow(rule_run.path)
    shutil.copytree(rule_run.checkpoints_folder, tmp_path / "average/checkpoints")
    assert len(follow(tmp_path / "average")) == 1


def test_every_steps_folder_is_checked_before_the_first_is_scored(tiny_run, dev, tmp_path):
    (tmp_path / "20").mkdir()
    (tmp_path / "20/metrics.json").write_text("mine")
    with pytest.raises(UserError, match=r"20 holds metrics\.json"):
        evaluated(tiny_run, tmp_path, "all")
    assert not list(tmp_path.glob("*/predictions.jsonl"))


def test_a_watcher_hears_of_an_evaluation(rule_run, dev, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setenv("TRACKER_FILE", str(path := tmp_path / "tracked.jsonl"))
    system = dream_jax.load(rule_run.path, plugins=[helpers.ROOT / "examples/tracker.py"])
    result = score(system, dev, tmp_path / "out")
    start, record, end = map(json.loads, path.read_text().splitlines())
    assert (start["job"], start["folder"]) == ("evaluate", str(tmp_path / "out"))
    assert (start["content"]["system"], end["content"]) == ("dsw", "finished")
    assert record["content"]["accuracy"] == result.metrics["accuracy"]


def test_a_file_beside_a_folder_is_scored_whole_and_once(sample, tmp_path):
    file = str(helpers.write_dream(tmp_path / "own.json", sample[:2]))
    sets = [(data, split) for data in ("sample", file) for split in ("dev", "test")]
    splits = [each.metrics["split"] for each in evaluate_all(["wm"], [], sets)]
    assert splits == ["dev", "test", None]


def test_names_are_as_short_as_tells_them_apart():
    paths = "cpu", "/runs/cpu", "/runs/cpu/checkpoints/20", "/a/seed0", "/b/seed0", "/c/my quiz.csv"
    assert short_names(paths) == ["cpu", "runs-cpu", "cpu-20", "a-seed0", "b-seed0", "my-quiz.csv"]
    with pytest.raises(UserError, match="would share a name"):
        short_names(["/a b", "/a?b"])
