"""Runs dream-jax on every worker of a Cloud TPU slice.

The action is create, install, run, stop or delete. `run` recreates a preempted slice and resumes.

Example:
  python launch/tpu.py create --name=dream --zone=us-west4-a --spot
  python launch/tpu.py install --name=dream --zone=us-west4-a
  python launch/tpu.py run --name=dream --zone=us-west4-a --spot -- \\
      train --config=pod --data=gs://BUCKET/dream --workdir=gs://BUCKET/runs/pod
"""

import os
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from pathlib import Path

from absl import flags

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.launch import cli, remote
from dream_jax.storage import files

flags.DEFINE_string("name", None, "The slice's name.")
flags.DEFINE_string("zone", None, "Its zone.")
flags.DEFINE_string("project", None, "Its project, if not gcloud's default.")
flags.DEFINE_string("accelerator_type", "v5litepod-16", "Its generation and size.")
flags.DEFINE_string("runtime_version", None, "Its software image, if not its generation's.")
flags.DEFINE_boolean("spot", False, "Use spot capacity, which may be preempted.")
flags.DEFINE_string("source", ".", "The checkout or wheel of dream_jax to install.")
flags.DEFINE_integer("restarts", 10, "How often `run` reconnects, restarts or recreates.")
flags.DEFINE_float("settle_seconds", 60, "How long to wait before asking what became of a job.")
flags.DEFINE_boolean("dry_run", False, "Print what would be run, and run nothing.")
FLAGS = flags.FLAGS

_RUNTIMES = dict.fromkeys(["v2", "v3", "v4"], "tpu-ubuntu2204-base")
_RUNTIMES |= {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}
_REBOOTED, _SSH_FAILED = 75, 255
_TAKEN_BY_GOOGLE = ("PREEMPTED", "TERMINATED")
_IN_REPAIR = ("REPAIRING", "RESTARTING", "REIMAGING", "STARTING", "CREATING")
_MAX_SILENCES, _MAX_LOOKS = 30, 720

# The image's Python may be older than we need, so uv supplies one.
_INSTALL = """python3 -m pip install --quiet --user uv &&
python3 -m uv venv --clear --python 3.12 dream-jax-venv &&
python3 -m uv pip install --python dream-jax-venv --constraint dream-jax-pins.txt {}"""

# gcloud repeats a command whose connection drops. So the job is detached from the connection and
# starts only once, and a repeat just follows its log. The lock keeps one job on a worker at a time.
_ONCE = """test -e dream-jax-jobs/{id} && exit
echo {rebooted} > dream-jax-jobs/{id} && sync dream-jax-jobs/{id}
{command} &
echo $! > dream-jax-jobs/pid
wait $!
echo $? > dream-jax-jobs/{id}"""
_FOLLOW = """mkdir -p dream-jax-jobs && touch dream-jax-jobs/log
known=$(wc -c < dream-jax-jobs/log)
setsid -w flock dream-jax-jobs/lock sh -c {once} >> dream-jax-jobs/log 2>&1 < /dev/null &
tail -c +$((known + 1)) -f -s 0.2 --pid=$! dream-jax-jobs/log
exit $(cat dream-jax-jobs/{id} || echo 1)"""
_STOP = "mkdir -p dream-jax-jobs && cd dream-jax-jobs && { flock -n lock true || kill $(cat pid); }"


def gcloud(verb: str, *arguments: str) -> list[str]:
    command = ["gcloud", "compute", "tpus", "tpu-vm", verb, *arguments, f"--zone={FLAGS.zone}"]
    return [*command, f"--project={FLAGS.project}"] if FLAGS.project else command


def ssh_command(script: str, worker: str = "all") -> list[str]:
    return gcloud("ssh", FLAGS.name, f"--worker={worker}", f"--command={script}")


def create_command() -> list[str]:
    version = FLAGS.runtime_version or _RUNTIMES.get(FLAGS.accelerator_type.partition("-")[0])
    if not version:
        raise UserError(f"No image is known for {FLAGS.accelerator_type}. Give --runtime_version.")
    size = f"--accelerator-type={FLAGS.accelerator_type}", f"--version={version}"
    return gcloud("create", FLAGS.name, *size, *(["--spot"] if FLAGS.spot else []))


def describe(field: str) -> str:
    """Empty if the service gives no answer."""
    answer = remote.call(*gcloud("describe", FLAGS.name, f"--format=value({field})"), capture=True)
    return "" if answer.returncode else answer.stdout.strip()


def keep_source(replace: bool) -> Path:
    """Sets the wheel and its pins aside, so that a new slice gets the code that the old one had."""
    kept = Path(files.cache_folder("tpu"), FLAGS.project or "default", FLAGS.zone, FLAGS.name)
    if kept.exists() and not replace:
        return kept
    source = Path(FLAGS.source).resolve()
    is_wheel = source.suffix == ".whl"
    if not (source if is_wheel else source / "pyproject.toml").is_file():
        raise UserError(f"{source} is no checkout or wheel of dream_jax. Name one with --source.")
    pins = (source.parent if is_wheel else source) / "requirements.txt"
    if not pins.exists():
        warn(f"There is no {pins}, so versions are not pinned.")
    with tempfile.TemporaryDirectory() as folder:
        if is_wheel:
            shutil.copy(source, folder)
        else:
            build = "-m", "pip", "wheel", "--no-deps", "-qw", folder, str(source)
            remote.call(sys.executable, *build, check=True)
        Path(folder, "dream-jax-pins.txt").write_bytes(pins.read_bytes() if pins.exists() else b"")
        if not FLAGS.dry_run:
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(folder, kept)
    return kept


def add_key_to_agent() -> None:
    """gcloud will not copy to several workers while a running agent lacks its key."""
    key = Path.home() / ".ssh/google_compute_engine"
    has_both = "SSH_AUTH_SOCK" in os.environ and key.exists()
    if has_both and remote.call("ssh-add", "-T", f"{key}.pub").returncode:
        remote.call("ssh-add", str(key), check=True)


def install(kept: Path) -> None:
    wheel = next(kept.glob("*.whl"), kept / "dream_jax.whl")  # A dry run builds none.
    copied = str(wheel), str(kept / "dream-jax-pins.txt")
    remote.call(*gcloud("scp", *copied, f"{FLAGS.name}:", "--worker=all"), check=True)
    remote.call(*ssh_command(_INSTALL.format(shlex.quote(f"./{wheel.name}[tpu]"))), check=True)


def new_job(command: list[str]) -> list[str]:
    words = ["dream-jax-venv/bin/dream-jax", *remote.for_cluster(command, "tpu")]
    is_shared, name = command[0] in remote.ON_SEVERAL_PROCESSES, uuid.uuid4().hex[:8]
    if not is_shared and ";" in describe("networkEndpoints[].ipAddress"):
        print(f"One worker cannot start a larger slice's chips, so {command[0]} uses its CPU.")
        words = ["env", "JAX_PLATFORMS=cpu", *words]
    once = _ONCE.format(id=name, rebooted=_REBOOTED, command=shlex.join(words))
    script = _FOLLOW.format(id=name, once=shlex.quote(once))
    return ssh_command(script, "all" if is_shared else "0")


def states_until_settled() -> list[str]:
    """Waits out a repair, or a service that does not answer, which gives an empty state."""
    states: list[str] = []
    while not states or states[-1] in ("", *_IN_REPAIR):
        if states.count("") == _MAX_SILENCES or len(states) == _MAX_LOOKS:
            raise UserError(
                f"The slice's state is still {states[-1] or 'unknown'}. Nothing was "
                "deleted, and the job may be running. Repeat this command to go on."
            )
        time.sleep(FLAGS.settle_seconds)
        states.append(describe("state"))
    return states


def run(command: list[str], kept: Path) -> None:
    create, job = create_command(), new_job(command)
    restarts, was_repaired = iter(range(FLAGS.restarts)), False
    while status := remote.call(*job).returncode:
        *earlier, state = states_until_settled()
        was_repaired |= any(earlier)
        is_unsure = status == _SSH_FAILED or bool(earlier)  # The job may be running still.
        if state not in ("READY", *_TAKEN_BY_GOOGLE):
            raise UserError(f"The slice is {state}, which is no preemption. It is left as it is.")
        if state == "READY" and not (is_unsure or was_repaired or status == _REBOOTED):
            sys.exit(status)
        if state in _TAKEN_BY_GOOGLE:
            remote.call(*gcloud("delete", FLAGS.name, "--quiet"), check=True)
        # Spot capacity is often short just after a preemption, so each try counts as a restart.
        for _ in restarts:
            if state == "READY" or remote.call(*create).returncode == 0:
                break
            time.sleep(FLAGS.settle_seconds)
        else:
            fate = "job is unfinished" if state == "READY" else "slice is gone"
            raise UserError(f"The {fate} after {FLAGS.restarts} restarts.")
        if state != "READY" or not is_unsure:
            install(kept)  # A repair may have wiped the disk.
            job, was_repaired = new_job(command), False


def main(*arguments: str) -> None:
    cli.require("name", "zone")
    match arguments:
        case ["create"]:
            remote.call(*create_command(), check=True)
        case ["install"]:
            add_key_to_agent()
            install(keep_source(replace=True))
        case ["run", *command] if command:
            add_key_to_agent()
            run(command, keep_source(replace=False))
        case ["stop"]:
            remote.call(*ssh_command(_STOP), check=True)
        case ["delete"]:
            remote.call(*gcloud("delete", FLAGS.name, "--quiet"), check=True)
        case _:
            raise UserError("Give create, install, stop, delete, or run -- COMMAND FLAGS.")


if __name__ == "__main__":
    cli.run(main, takes_arguments=True)
