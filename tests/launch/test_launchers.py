"""Against a fake gcloud and sbatch, which record how they were called."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests import helpers

AWKWARD = '--workdir=gs://b/it\'s $(here); `now` "x"'
FAKE = """#!{python}
import json, pathlib, sys
here = pathlib.Path(__file__).parent
with open(here / "calls.jsonl", "a") as calls:
    script = sys.stdin.read() if sys.argv[0].endswith("sbatch") else None
    print(json.dumps([sys.argv[1:], script]), file=calls)
if "describe" in sys.argv:
    state, *later = (here / "states").read_text().split()
    (here / "states").write_text(" ".join(later or [state]))
    print(state)
"""


@pytest.fixture
def launch(tmp_path):
    for name in ("gcloud", "sbatch", "srun"):
        (tmp_path / name).write_text(FAKE.format(python=sys.executable))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "dream_jax-1-py3-none-any.whl").touch()

    def run(launcher, *arguments, states="READY", succeeds=True):
        (tmp_path / "states").write_text(states)
        env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        module = f"dream_jax.launch.{launcher}"
        output = helpers.command(*arguments, module=module, env=env, succeeds=succeeds)
        calls = tmp_path / "calls.jsonl"
        return output, list(
            map(json.loads, calls.read_text().splitlines() if calls.exists() else [])
        )

    return run


@pytest.fixture
def tpu(launch, tmp_path):
    wheel = tmp_path / "dream_jax-1-py3-none-any.whl"
    flags = "--name=n", "--zone=z", "--settle_seconds=0", f"--source={wheel}"
    return lambda *arguments, **options: launch("tpu", *flags, *arguments, **options)


def test_tpu_create_and_delete(tpu):
    tpu("create", "--spot", "--project=p")
    _, calls = tpu("delete")
    assert [" ".join(arguments) for arguments, _ in calls] == [
        "compute tpus tpu-vm create n --accelerator-type=v5litepod-16 "
        "--version=v2-alpha-tpuv5-lite --spot --zone=z --project=p",
        "compute tpus tpu-vm delete n --quiet --zone=z",
    ]


def test_tpu_run_restarts_after_preemption_with_values_intact(tpu):
    _, calls = tpu("run", "--", "train", AWKWARD, states="PREEMPTED READY")
    verbs = [arguments[3] for arguments, _ in calls]
    assert verbs == ["ssh", "describe", "delete", "create", "scp", "ssh", "ssh", "describe"]
    job = calls[0][0]
    assert job == calls[-2][0] and "--worker=all" in job
    assert shlex.split(job[6].removeprefix("--command="))[1:] == ["train", AWKWARD, "--cluster=tpu"]


def test_tpu_run_gives_up_after_its_restarts(tpu):
    output, calls = tpu("run", "--restarts=1", "--", "train", states="PREEMPTED", succeeds=False)
    assert "gone after 1 restarts" in output
    assert [arguments[3] for arguments, _ in calls].count("create") == 1


def test_slurm_submits_a_script_that_keeps_values_intact(launch, tmp_path):
    _, [(options, script)] = launch("slurm", "--nodes=2", "--sbatch=-pgpu", "--", "train", AWKWARD)
    assert {"--nodes=2", "--ntasks-per-node=8", "--requeue", "-pgpu"} <= set(options)
    subprocess.run(["/bin/sh", "-c", script], env={"PATH": str(tmp_path)}, check=True)
    ran, _ = json.loads((tmp_path / "calls.jsonl").read_text().splitlines()[-1])
    assert ran[-3:] == ["train", AWKWARD, "--cluster=slurm"]


def test_a_dry_run_prints_and_runs_nothing(launch, tpu):
    for output, calls in [
        tpu("run", "--dry_run", "--", "train", "--config=pod"),
        launch("slurm", "--dry_run", "--", "train", "--config=pod"),
    ]:
        assert "train --config=pod --cluster=" in output and not calls
