"""Simulated devices, and real processes on loopback."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest

import dream_jax
from dream_jax.config import MeshConfig
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.runs import Run
from dream_jax.training.learner import new_learner
from dream_jax.training.sharding import make_mesh
from tests import helpers
from tests.gradient_worker import step_gradients

TRAIN = ("train", "--config=tiny", "--data=sample")


@functools.cache
def on_one_device(llama):
    return step_gradients(helpers.LLAMA_LORA if llama else {})[0]


def check_gradients(cases, folder):
    for n, case in enumerate(cases):
        values = dict(np.load(folder / f"{n}.npz"))
        assert values.pop("shards") == case.get("mesh.fsdp", 1) * case.get("mesh.tensor", 1)
        helpers.assert_trees_close(values, on_one_device("model.lora_rank" in case))


def test_eight_devices_agree_with_one_under_each_axis_and_a_mix(tmp_path):
    mix = {"mesh.fsdp": 2, "mesh.tensor": 2}
    cases = [
        {},
        {"mesh.fsdp": 8},
        {"mesh.tensor": 4},
        mix,
        mix | helpers.LLAMA_LORA | {"model.scan_layers": True},
    ]
    worker = helpers.start(tmp_path, json.dumps(cases), module="tests.gradient_worker", devices=8)
    helpers.finish(worker)
    check_gradients(cases, tmp_path)


def test_two_processes_agree_with_one_device(tmp_path):
    cases = [{"mesh.fsdp": 2, "mesh.tensor": 2}]
    for worker in helpers.start_pair(tmp_path, json.dumps(cases), module="tests.gradient_worker"):
        helpers.finish(worker)
    check_gradients(cases, tmp_path)


def test_a_mesh_that_does_not_fit_is_refused_with_those_that_would():
    shapes = new_learner(helpers.tiny(), ()).shapes
    with pytest.raises(UserError, match=r"6 device\(s\). These would: 6x1x1, 3x2x1, 3x1x2\.$"):
        make_mesh(MeshConfig(fsdp=3), shapes, 4, devices=[None] * 6)
    with pytest.raises(UserError, match=r"These would: 1x1x1\.$"):
        make_mesh(MeshConfig(data=2), shapes, 4)


def evaluate_on_two(run, data, output):
    flags = f"--checkpoint={run}", f"--data={data}", "--split=test", f"--output={output}"
    short = {"model.max_tokens": 160, "train.rows": 16}  # Quicker, and every question still counts.
    pair = helpers.start_pair("evaluate", *flags, *helpers.as_flags(short))
    leader, follower = map(helpers.finish, pair)
    assert "accuracy" in leader and "accuracy" not in follower
    ours = Predictions.read(output).rows
    expected = dream_jax.evaluate(dream_jax.load(run, short), data, "test").rows
    assert [(r.dialogue_id, r.question_index) for r in ours] == [
        (r.dialogue_id, r.question_index) for r in expected
    ]
    np.testing.assert_allclose([r.scores for r in ours], [r.scores for r in expected], atol=1e-4)
    return len(ours)


def test_two_processes_score_a_file_of_one_question(tiny_run, sample, tmp_path):
    data = helpers.write_dream(tmp_path / "one.json", sample[:1])
    assert evaluate_on_two(tiny_run, data, tmp_path / "out") == 1


def test_two_processes_score_each_test_question_once(tiny_run, real_data, tmp_path):
    assert evaluate_on_two(tiny_run, real_data / "dream", tmp_path) == 2041


def test_sigterm_stops_two_processes_and_the_run_resumes_on_one(tmp_path):
    length = {"train.max_steps": 10_000, "train.checkpoint_every": 2}
    flags = *helpers.as_flags(length), f"--workdir={tmp_path / 'run'}", "--config.mesh.fsdp=2"
    pair, run = helpers.start_pair(*TRAIN, *flags), Run(tmp_path / "run")
    helpers.wait_for(run.step_folders, *pair)
    pair[1].send_signal(signal.SIGTERM)
    leader, _ = map(helpers.finish, pair)
    stopped = run.checkpoints()[-1].step
    assert f"Stopped at step {stopped}." in leader

    config = helpers.tiny({"train.max_steps": stopped + 5})
    for folder in ("run", "alone"):
        dream_jax.train(config, "sample", tmp_path / folder)
    questions = helpers.logged(run.path, "questions")
    assert questions == helpers.logged(tmp_path / "alone", "questions")
    assert len({count for _, count in questions}) > 1


def test_when_one_process_dies_the_other_fails(tmp_path):
    pair = helpers.start_pair(
        *TRAIN, "--config.train.max_steps=10000", f"--workdir={tmp_path}", "--config.mesh.fsdp=2"
    )
    helpers.wait_for(Run(tmp_path).step_folders, *pair)
    pair[1].kill()
    for process in pair:
        helpers.finish(process, succeeds=False)


def test_hosts_that_do_not_share_the_folder_are_refused(tmp_path):
    pair = [
        helpers.start(*TRAIN, f"--workdir={tmp_path / str(n)}", *flags)
        for n, flags in enumerate(helpers.cluster_flags())
    ]
    for process in pair:
        assert "do not share the run folder" in helpers.finish(process, succeeds=False)


def test_a_checkpoint_from_eight_devices_opens_on_one_from_a_moved_folder(tmp_path):
    overrides = {"mesh.fsdp": 4, "mesh.tensor": 2, "train.max_steps": 2}
    helpers.command(*TRAIN, *helpers.as_flags(overrides), "--workdir=run", devices=8, cwd=tmp_path)
    [(_, expected)] = helpers.logged(tmp_path / "run", "dev_accuracy")
    moved = shutil.move(tmp_path / "run/checkpoints/2", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "run")
    assert dream_jax.evaluate(dream_jax.load(moved), "sample").metrics["accuracy"] == expected
