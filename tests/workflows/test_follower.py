"""`evaluate --steps=follow` beside a trainer."""

import json
import shutil

import pytest

import dream_jax
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import followers
from dream_jax.storage.runs import INFO_FILE, Run, find_checkpoint
from dream_jax.workflows.evaluate import evaluate_all
from tests import helpers

STALLING = """
import itertools, time, dream_jax
results = itertools.count()
class Watcher:
    def record(self, values):
        time.sleep(3600 if next(results) else 0)
    def end(self, outcome): ...
PLUGIN = dream_jax.Plugin(watchers=[lambda *_: Watcher()])
"""
DYING = """
import glob, os, time, dream_jax
def callback(line):
    while not glob.glob("run/followers/*.json"):
        time.sleep(0.1)
    if line["step"] == 11:
        os.kill(os.getpid(), 9)
PLUGIN = dream_jax.Plugin(callbacks=[callback])
"""


def kept(run):
    return [int(folder.name) for folder in run.step_folders()]


@pytest.fixture
def run(tmp_path):
    """Steps 0 to 3 of a rule-based system, whose trainer scored none on dev."""
    dream_jax.train(dream_jax.load_config("dsw"), "sample", (run := Run(tmp_path / "run")).path)
    info = find_checkpoint(run.path).info | {"dev_accuracy": None}
    for step in range(4):
        if not (folder := run.checkpoints_folder / str(step)).exists():
            shutil.copytree(run.checkpoints_folder / "0", folder)
        (folder / INFO_FILE).write_text(json.dumps(info | {"step": step}))
    run.mark(config=info["config"] | {"train.keep_checkpoints": 4})
    return run


def test_a_slow_follower_scores_every_step_though_both_are_killed(tmp_path):
    (tmp_path / "stalling.py").write_text(STALLING)
    (tmp_path / "dying.py").write_text(DYING)
    settings = {"train.eval_every": -1, "train.checkpoint_every": 2, "train.keep_checkpoints": 1}
    train = "train", "--config=tiny", "--data=sample", "--workdir=run", *helpers.as_flags(settings)
    follow = "evaluate", "--checkpoint=run", "--data=sample", "--steps=follow", "--output=out"
    follower = helpers.start(*follow, "--plugin=stalling.py", cwd=tmp_path)
    try:
        helpers.finish(helpers.start(*train, "--plugin=dying.py", cwd=tmp_path), succeeds=False)
        helpers.wait_for((tmp_path / "out/4/metrics.json").exists, follower)
    finally:
        follower.kill()
        follower.communicate()
    dream_jax.train(helpers.tiny(settings), "sample", (run := Run(tmp_path / "run")).path)
    shown = evaluate_all([], [run.path], [("sample", "dev")], tmp_path / "out", steps="follow")

    results = {step: Predictions.read(tmp_path / f"out/{step}") for step in range(2, 21, 2)}
    accuracies = {step: result.metrics["accuracy"] for step, result in results.items()}
    best = max(accuracies, key=lambda step: (accuracies[step], step))
    assert dream_jax.load(run.path).checkpoint.step == best
    assert kept(run) == sorted({best, 20})
    curve = {line["step"]: line["dev_accuracy"] for line in run.metrics() if "dev_accuracy" in line}
    assert curve == accuracies and shown[:-1] == list(results.values())  # Then comes DSW.
    assert not any("unfinished" in result.metrics for result in results.values())


def test_steps_wait_for_a_live_follower_and_not_for_a_dead_one(run, monkeypatch, capsys):
    def figures(step, accuracy):
        return {str(step): {"line": {"step": step, "dev_accuracy": accuracy}, "dev_hash": "a"}}

    def surplus():
        return [int(folder.name) for folder in run.surplus(keep=1)]

    assert surplus() == [0, 1, 2]
    follower = followers.Follower(run.path, "a")
    assert surplus() == []
    follower.tell(figures(0, 0.9) | figures(1, 0.4))
    follower.ended.set()
    assert surplus() == [1]
    monkeypatch.setattr(followers, "GRACE_SECONDS", 0)
    assert surplus() == [1, 2] and find_checkpoint(run.path).step == 0
    assert "Step 3 may be better" in capsys.readouterr().err


def test_only_the_runs_own_dev_data_read_as_in_training_chooses(run, sample, tmp_path):
    other = helpers.write_dream(tmp_path / "other/dev.json", sample).parent
    for data, split, overrides in [
        ("sample", "test", {}),
        (str(other), "dev", {}),
        ("sample", "dev", {"hide_dialogue": True}),
    ]:
        evaluate_all([], [run.path], [(data, split)], overrides=overrides, steps="follow")
        assert run.metrics() == []
    sets = [("sample", "test"), ("sample", "dev")]
    on_dev = evaluate_all([], [run.path], sets, steps="follow")[-1].metrics["accuracy"]
    assert [line["dev_accuracy"] for line in run.metrics()] == [on_dev] * 4
    assert kept(run) == [0, 1, 2, 3]
