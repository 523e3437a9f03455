"""Runs dream-jax on every worker of a Cloud TPU slice.

The action is create, install, run or delete. `run` recreates a preempted slice and resumes.

Example:
  python launch/tpu.py create --name=dream --zone=us-west4-a --spot
  python launch/tpu.py install --name=dream --zone=us-west4-a
  python launch/tpu.py run --name=dream --zone=us-west4-a --spot -- \\
      train --config=pod --data=gs://BUCKET/dream --workdir=gs://BUCKET/runs/pod
"""

import shlex
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from dream_jax.launch import remote

flags.DEFINE_string("name", None, "The slice's name.", required=True)
flags.DEFINE_string("zone", None, "Its zone.", required=True)
flags.DEFINE_string("project", None, "Its project, if not gcloud's default.")
flags.DEFINE_string("accelerator_type", "v5litepod-16", "Its size.")
flags.DEFINE_string("runtime_version", "v2-alpha-tpuv5-lite", "Its software image.")
flags.DEFINE_boolean("spot", False, "Use spot capacity, which may be preempted.")
flags.DEFINE_string("source", ".", "The checkout or wheel of dream_jax to install.")
flags.DEFINE_integer("restarts", 10, "How often `run` tries to recreate a preempted slice.")
flags.DEFINE_float("settle_seconds", 60, "How long to wait before asking what became of a job.")
FLAGS = flags.FLAGS

# The image's Python may be older than we need, so uv supplies one.
_INSTALL = (
    "python3 -m pip install --quiet --user uv && "
    "python3 -m uv venv --clear --python 3.12 dream-jax-venv && "
    "python3 -m uv pip install --python dream-jax-venv {}"
)
_GONE = ("PREEMPTED", "TERMINATED", "STOPPED", "STOPPING")


def gcloud(verb: str, *arguments: str) -> list[str]:
    project = [f"--project={FLAGS.project}"] if FLAGS.project else []
    return [
        "gcloud",
        "compute",
        "tpus",
        "tpu-vm",
        verb,
        *arguments,
        f"--zone={FLAGS.zone}",
        *project,
    ]


def on_all_workers(command: str) -> list[str]:
    return gcloud("ssh", FLAGS.name, "--worker=all", f"--command={command}")


def create_command() -> list[str]:
    size = f"--accelerator-type={FLAGS.accelerator_type}", f"--version={FLAGS.runtime_version}"
    return gcloud("create", FLAGS.name, *size, *["--spot"] * FLAGS.spot)


def install() -> None:
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(FLAGS.source).resolve()
        if wheel.suffix != ".whl":
            pip = [sys.executable, "-m", "pip"]
            remote.check_call([*pip, "wheel", "--no-deps", "-qw", folder, str(wheel)])
            wheel = next(Path(folder).glob("*.whl"), Path(folder, "dream_jax.whl"))  # A dry run.
        remote.check_call(gcloud("scp", str(wheel), f"{FLAGS.name}:", "--worker=all"))
    remote.check_call(on_all_workers(_INSTALL.format(shlex.quote(f"./{wheel.name}[tpu]"))))


def delete() -> None:
    remote.check_call(gcloud("delete", FLAGS.name, "--quiet"))


def was_preempted() -> bool:
    """A preempted job may exit cleanly, having saved, so only the slice's state can tell."""
    time.sleep(0 if FLAGS.dry_run else FLAGS.settle_seconds)
    describe = gcloud("describe", FLAGS.name, "--format=value(state)")
    return remote.call(describe, capture=True)[1] in _GONE


def run(command: list[str]) -> None:
    job = on_all_workers(shlex.join(["dream-jax-venv/bin/dream-jax", *command, "--cluster=tpu"]))
    restarts = iter(range(FLAGS.restarts))
    status, _ = remote.call(job)
    while was_preempted():
        delete()
        # Spot capacity is often short just after a preemption, so each try counts as a restart.
        for _ in restarts:
            if remote.call(create_command())[0] == 0:
                break
            time.sleep(FLAGS.settle_seconds)
        else:
            sys.exit(f"Error: the slice is gone after {FLAGS.restarts} restarts. Create it again.")
        install()
        status, _ = remote.call(job)
    sys.exit(status)


def main(arguments: list[str], command: list[str]) -> None:
    match arguments, bool(command):
        case ["create"], False:
            remote.check_call(create_command())
        case ["install"], False:
            install()
        case ["run"], True:
            run(command)
        case ["delete"], False:
            delete()
        case _:
            raise app.UsageError("Give create, install, delete, or run -- COMMAND FLAGS.")


if __name__ == "__main__":
    remote.run(main)
