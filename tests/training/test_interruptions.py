"""Real signals to a real trainer."""

import resource
import shutil
import signal

import pytest

import dream_jax
from benchmarks import soak
from dream_jax.storage.runs import Run
from tests import helpers

TRAIN = ("train", "--config=tiny", "--data=sample")
BAG = f"--plugin={helpers.ROOT}/examples/bag_of_words.py"  # It compiles in no time.


def test_killed_runs_end_bit_identical_to_an_unbroken_one(tmp_path):
    result = soak.soak(tmp_path, kills=2, flags=helpers.as_flags(helpers.LLAMA_LORA))
    assert result["identical"] and result["kills"] == 2


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_and_exits_with_its_usual_status(number, status, tmp_path):
    flags = ["--config.train.deterministic"] if number == signal.SIGTERM else []
    flags += [BAG, "--config.train.max_steps=10000", f"--workdir={tmp_path}"]
    process = helpers.start(*TRAIN, *flags)
    helpers.wait_for(Run(tmp_path).step_folders, process)
    process.send_signal(number)
    output = helpers.finish(process, succeeds=False)
    assert process.returncode == status
    last = helpers.logged(tmp_path, "loss")[-1][0]
    assert f"Stopped at step {last}." in output and "Traceback" not in output
    assert Run(tmp_path).checkpoints()[-1].step == last
    assert Run(tmp_path).checkpoints()[-1].is_unfinished


def test_a_full_disk_stops_the_run_and_keeps_the_last_good_step(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    no_caching = {  # A half-written cache entry would trouble other tests.
        "PYTHONDONTWRITEBYTECODE": "1",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": str(2**30),
    }
    flags = "--config.train.max_steps=21", f"--workdir={run}"
    process = helpers.start(*TRAIN, *flags, env=no_caching)
    # A limit on file sizes fails the large writes, as a full disk would.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (30_000, 30_000))
    output = helpers.finish(process, succeeds=False)
    assert "Could not write a checkpoint" in output and "Traceback" not in output
    helpers.assert_identical(run / "checkpoints/20", tiny_run / "checkpoints/20")
    assert dream_jax.train(helpers.tiny({"train.max_steps": 21}), "sample", run)


def test_evaluate_follows_a_run_in_progress(tmp_path):
    run, output = tmp_path / "run", tmp_path / "scores"
    flags = f"--checkpoint={run}", "--data=sample", "--steps=follow", f"--output={output}"
    follower = helpers.start("evaluate", *flags)
    helpers.wait_for(output.exists, follower)
    dream_jax.train(helpers.tiny(), "sample", run)
    helpers.finish(follower)
    for step, accuracy in helpers.logged(run, "dev_accuracy"):
        assert f'"accuracy": {accuracy},' in (output / f"{step}/metrics.json").read_text()
