"""Against a fake gcloud and Slurm. The scripts that they are given then run in a real shell."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from dream_jax.launch import remote
from dream_jax.launch.main import COMMANDS
from tests import helpers
from tests.launch.reading import read_flags

AWKWARD = '--workdir=gs://b/it\'s $(here); `now` "x" {y}'
WHEEL = "dream_jax-1-py3-none-any.whl"
# Records its call, and takes its output and status from the queue for its verb, if there is one.
FAKE = r"""#!/bin/sh
cd "$HOME"
name=${0##*/}
printf '%s\0' "$name" "$@" END >> calls
[ $name = sbatch ] && cat > script
queue=queue-$name
[ $name = gcloud ] && queue=queue-$4
case "$7" in *"pip install"*) exit;; esac
[ -s $queue ] || exit 0
read -r answer < $queue
[ $(wc -l < $queue) -gt 1 ] && sed -i 1d $queue
case $answer in [0-9]*) exit $answer;; *) echo "$answer";; esac
"""
needs_linux = pytest.mark.skipif(not shutil.which("flock"), reason="the workers run Linux")


class Machine:
    def __init__(self, home):
        self.home, self.env = home, {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home)}
        self.env["DREAM_JAX_CACHE"] = str(home / "cache")
        for name in ("gcloud", "sbatch", "srun", "scontrol", "ssh-add"):
            self.program(name, FAKE)
        (home / WHEEL).write_text("first")
        (home / "requirements.txt").write_text("jax==1")

    def program(self, name, script):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(script)
        (self.home / name).chmod(0o755)

    def queue(self, **queues):
        for verb, answers in queues.items():
            (self.home / f"queue-{verb}").write_text("".join(f"{x}\n" for x in answers.split()))

    def calls(self):
        """Those since this was last asked."""
        (path := self.home / "calls").touch()
        found = [call.split("\0") for call in path.read_text().split("\0END\0")[:-1]]
        path.unlink()
        return found

    def launch(self, launcher, *arguments, succeeds=True):
        module = f"dream_jax.launch.{launcher}"
        self.output = helpers.command(*arguments, module=module, env=self.env, succeeds=succeeds)
        return self.calls()

    def tpu(self, *arguments, **options):
        flags = "--name=n", "--zone=z", "--settle_seconds=0", f"--source={self.home / WHEEL}"
        return self.launch("tpu", *flags, *arguments, **options)

    def shell(self, script, **env):
        options = {"cwd": self.home, "env": self.env | env, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(["/bin/sh", "-c", script], start_new_session=True, **options)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def verbs(calls):
    return " ".join(call[4] for call in calls)


def script_of(call):
    return call[7].removeprefix("--command=")


def test_each_generation_of_tpu_gets_its_own_image(machine):
    [call] = machine.tpu("create", "--spot", "--project=p", "--accelerator_type=v6e-8")
    assert " ".join(call) == (
        "gcloud compute tpus tpu-vm create n --accelerator-type=v6e-8 "
        "--version=v2-alpha-tpuv6e --spot --zone=z --project=p"
    )
    assert not machine.tpu("create", "--accelerator_type=v9-8", succeeds=False)
    assert "--runtime_version" in machine.output


def test_a_new_slice_gets_the_wheel_and_pins_that_the_old_one_had(machine):
    machine.program(".ssh/google_compute_engine", "a test's key")
    machine.env["SSH_AUTH_SOCK"] = str(machine.home / "agent")
    machine.queue(ssh="143 0", describe="PREEMPTED", create="1 0", **{"ssh-add": "1 0"})
    _, added, copy, install = machine.tpu("install")
    assert added == ["ssh-add", str(machine.home / ".ssh/google_compute_engine")]
    assert "--constraint dream-jax-pins.txt" in script_of(install)
    (machine.home / WHEEL).write_text("edited since")
    _, *calls = machine.tpu("run", "--", "train")
    assert verbs(calls) == "ssh describe delete create create scp ssh ssh"
    assert calls[-3] == copy and calls[-1] != calls[0]
    assert [(machine.home / path).read_text() for path in copy[5:7]] == ["first", "jax==1"]


@pytest.mark.parametrize(
    "statuses, states, expected, message",
    [
        ("143", "STOPPING", "ssh describe", "left as it is"),
        ("1", "READY", "ssh describe", ""),
        ("255 0", "1 READY", "ssh describe describe ssh", None),
        ("255", "1", "ssh" + " describe" * 30, "Nothing was deleted"),
        ("143 143 0", "REPAIRING READY", "ssh describe describe ssh describe scp ssh ssh", None),
        (
            "143",
            "TERMINATED",
            "ssh describe delete create scp ssh " * 2 + "ssh describe delete",
            "gone",
        ),
    ],
)
def test_only_a_slice_that_google_took_is_recreated(statuses, states, expected, message, machine):
    machine.queue(ssh=statuses, describe=states)
    calls = machine.tpu("run", "--restarts=2", "--", "train", succeeds=message is None)
    assert verbs(calls) == expected and (message or "") in machine.output
    if statuses == "255 0":  # It follows the same job, and starts no other.
        assert calls[0] == calls[-1]


@needs_linux
def test_a_job_outlives_its_connection_and_a_repeat_starts_no_second(machine):
    trainer = """#!/bin/sh
        trap 'echo saved; exit 143' TERM
        printf '%s\\n' "$@" >> started
        for _ in $(seq 1200); do sleep 0.1; done"""
    machine.program("dream-jax-venv/bin/dream-jax", trainer)
    [job], [stop] = machine.tpu("run", "--", "train", AWKWARD), machine.tpu("stop")
    assert "--worker=all" in job
    dropped = machine.shell(script_of(job))
    helpers.wait_for((machine.home / "started").exists, dropped)
    os.killpg(dropped.pid, signal.SIGHUP)
    repeat = machine.shell(script_of(job))
    with contextlib.suppress(subprocess.TimeoutExpired):
        repeat.wait(1)
    assert repeat.poll() is None and machine.shell(script_of(stop)).wait() == 0
    assert repeat.wait(60) == 143 and "saved" in (machine.home / "dream-jax-jobs/log").read_text()
    arguments = ["train", AWKWARD, "--cluster=tpu"]
    assert (machine.home / "started").read_text().splitlines() == arguments


def test_a_command_with_no_cluster_flag_runs_as_one_process(machine):
    machine.queue(describe="worker0;worker1")
    _, job = machine.tpu("run", "--", "export")
    assert "--worker=0" in job and "=cpu dream-jax-venv/bin/dream-jax export &" in script_of(job)
    [options] = machine.launch("slurm", "--sbatch=--mem=0", "--", "export")
    assert {"--ntasks-per-node=1", "--cpus-per-task=32"} <= set(options)
    assert [each for each in options if each.startswith("--mem")] == ["--mem=0"]
    assert "main export\n" in (machine.home / "script").read_text()


def test_the_launchers_know_which_commands_have_the_cluster_flag():
    having = [name for name in COMMANDS if "cluster" in read_flags(name).FLAGS]
    assert having == sorted(remote.ON_SEVERAL_PROCESSES)


def test_slurm_keeps_values_intact_and_requeues_only_a_stopped_run(machine):
    flags = "--nodes=2", "--requeues=1", "--sbatch=-pgpu"
    [options] = machine.launch("slurm", *flags, "--", "train", AWKWARD)
    wanted = "--nodes=2 --ntasks-per-node=8 --cpus-per-task=4 --mem-per-gpu=32G --requeue -pgpu"
    assert set(wanted.split()) <= set(options)
    script, job = (machine.home / "script").read_text(), {"SLURM_JOB_ID": "7"}
    for status, restarts, requeued in [(0, 0, 0), (1, 0, 0), (143, 0, 1), (143, 1, 0)]:
        machine.queue(srun=str(status))
        env = job | {"SLURM_CPUS_PER_TASK": "4", "SLURM_RESTART_COUNT": str(restarts)}
        assert machine.shell(script, **env).wait() == status
        ran, *rest = machine.calls()
        assert ran[-3:] == ["train", AWKWARD, "--cluster=slurm"]
        assert "--cpus-per-task=4" in ran and rest == [["scontrol", "requeue", "7"]] * requeued
    machine.program("srun", "#!/bin/sh\nkill $PPID; exit 143")  # As scancel would.
    assert machine.shell(script, **job).wait() == 143 and not machine.calls()


def test_a_dry_run_prints_and_runs_nothing(machine):
    assert not machine.tpu("run", "--dry_run", "--", "train", "--config=pod")
    assert "train --config=pod --cluster=tpu" in machine.output
    assert not machine.launch("slurm", "--dry_run", "--", "train", "--config=pod")
    assert "train --config=pod --cluster=slurm" in machine.output
    assert not (machine.home / "cache").exists()
