"""Real processes on loopback."""

import dataclasses
import signal
from types import SimpleNamespace

import numpy as np

import dream_jax
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.runs import Run
from dream_jax.training import distributed
from tests import helpers

TRAIN = ("train", "--config=tiny", "--data=sample")
BAG = f"--plugin={helpers.ROOT}/examples/bag_of_words.py"  # It compiles in no time.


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


def test_two_processes_score_a_split_of_one_question(tiny_run, sample, tmp_path):
    data = helpers.write_dream(tmp_path / "data/test.json", sample[:1]).parent
    assert evaluate_on_two(tiny_run, data, tmp_path / "out") == 1


def test_two_processes_score_each_test_question_once(tiny_run, real_data, tmp_path):
    assert evaluate_on_two(tiny_run, real_data / "dream", tmp_path) == 2041


def test_sigterm_stops_two_processes_and_the_run_resumes_on_one(tmp_path):
    rarely = {"train.eval_every": 10_000}  # So the pair compiles no scoring.
    by_the_clock = {"train.checkpoint_every": 0, "train.checkpoint_minutes": 0.01}
    length = rarely | by_the_clock | {"train.max_steps": 10_000}
    flags = *helpers.as_flags(length), f"--workdir={tmp_path / 'run[1]'}", "--config.mesh.fsdp=2"
    pair, run = helpers.start_pair(*TRAIN, *flags), Run(tmp_path / "run[1]")
    helpers.wait_for(lambda: len(run.step_folders()) > 1, *pair)
    pair[1].send_signal(signal.SIGTERM)
    leader, _ = (helpers.finish(process, succeeds=False) for process in pair)
    assert [process.returncode for process in pair] == [143, 143]
    stopped = run.checkpoints()[-1].step
    assert f"Stopped at step {stopped}." in leader

    config = helpers.tiny(rarely | {"train.max_steps": stopped + 5})
    for folder in ("run[1]", "alone"):
        dream_jax.train(config, "sample", tmp_path / folder)
    questions = helpers.logged(run.path, "questions")
    assert questions == helpers.logged(tmp_path / "alone", "questions")
    assert len({count for _, count in questions}) > 1


def test_when_one_process_dies_the_other_fails(tmp_path):
    flags = BAG, "--config.train.max_steps=10000", f"--workdir={tmp_path}"
    pair = helpers.start_pair(*TRAIN, *flags)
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


def test_hosts_whose_questions_differ_under_the_same_ids_are_refused(sample, tmp_path):
    copies = sample[:1], [dataclasses.replace(sample[0], text="What else?")]
    paths = [helpers.write_dream(tmp_path / f"{n}.json", some) for n, some in enumerate(copies)]
    pair = [
        helpers.start("evaluate", "--config=wm", f"--data={path}", *flags)
        for path, flags in zip(paths, helpers.cluster_flags(), strict=True)
    ]
    for process in pair:
        assert "disagree on the data" in helpers.finish(process, succeeds=False)


def test_the_alarm_keeps_time_and_the_hosts_seldom_meet(monkeypatch):
    clock, meetings, rings = SimpleNamespace(now=0), [], []
    monkeypatch.setattr(distributed, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(distributed, "gather", lambda value: meetings.append(value) or [value])
    alarm, never = distributed.Alarm(300), distributed.Alarm(0)
    for step in range(200_000):
        clock.now += 0.006 if step else 100  # The first compiles.
        assert not never.rings()
        if alarm.rings():
            rings.append(clock.now)
            alarm.reset()
    assert len(rings) >= 3 and all(300 <= gap <= 360 for gap in np.diff([0, *rings]))
    assert len(meetings) < 60
