"""Runs dream-jax on every worker of a Cloud TPU slice.

The action is create, install, run, stop or delete. `run` recreates a preempted slice and resumes.

Example:
  python launch/tpu.py create --name=dream --zone=us-west4-a --spot
  python launch/tpu.py install --name=dream --zone=us-west4-a
  python launch/tpu.py run --name=dream --zone=us-west4-a --spot -- \\
      train --config=pod --data=gs://BUCKET/dream --workdir=gs://BUCKET/runs/pod
"""

import shlex
import sys
import time
import uuid

from absl import app, flags

from dream_jax.launch import remote, tpu_slice

flags.DEFINE_integer("restarts", 10, "How often `run` reconnects, restarts or recreates.")
flags.DEFINE_float("settle_seconds", 60, "How long to wait before asking what became of a job.")
flags.adopt_module_key_flags(tpu_slice)
FLAGS = flags.FLAGS

_REBOOTED, _SSH_FAILED = 75, 255
_TAKEN_BY_GOOGLE = ("PREEMPTED", "TERMINATED")
_IN_REPAIR = ("REPAIRING", "RESTARTING", "REIMAGING", "STARTING", "CREATING")
_MAX_SILENCES, _MAX_LOOKS = 30, 720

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


def new_job(command: list[str]) -> list[str]:
    words = ["dream-jax-venv/bin/dream-jax", *remote.for_cluster(command, "tpu")]
    is_shared, name = command[0] in remote.ON_SEVERAL_PROCESSES, uuid.uuid4().hex[:8]
    if not is_shared and ";" in tpu_slice.describe("networkEndpoints[].ipAddress"):
        print(f"One worker cannot start a larger slice's chips, so {command[0]} uses its CPU.")
        words = ["env", "JAX_PLATFORMS=cpu", *words]
    once = _ONCE.format(id=name, rebooted=_REBOOTED, command=shlex.join(words))
    script = _FOLLOW.format(id=name, once=shlex.quote(once))
    return tpu_slice.ssh_command(script, "all" if is_shared else "0")


def states_until_settled() -> list[str]:
    """Waits out a repair, or a service that does not answer, which gives an empty state."""
    states: list[str] = []
    while not states or states[-1] in ("", *_IN_REPAIR):
        if states.count("") == _MAX_SILENCES or len(states) == _MAX_LOOKS:
            sys.exit(
                f"Error: the slice's state is still {states[-1] or 'unknown'}. Nothing was "
                "deleted, and the job may be running. Repeat this command to go on."
            )
        time.sleep(FLAGS.settle_seconds)
        states.append(tpu_slice.describe("state"))
    return states


def run(command: list[str]) -> None:
    create, job = tpu_slice.create_command(), new_job(command)
    restarts, was_repaired = iter(range(FLAGS.restarts)), False
    while status := remote.call(job)[0]:
        *earlier, state = states_until_settled()
        was_repaired |= any(earlier)
        is_unsure = status == _SSH_FAILED or bool(earlier)  # The job may be running still.
        if state not in ("READY", *_TAKEN_BY_GOOGLE):
            sys.exit(f"Error: the slice is {state}, which is no preemption. It is left as it is.")
        if state == "READY" and not (is_unsure or was_repaired or status == _REBOOTED):
            sys.exit(status)
        if state in _TAKEN_BY_GOOGLE:
            tpu_slice.delete()
        # Spot capacity is often short just after a preemption, so each try counts as a restart.
        for _ in restarts:
            if state == "READY" or remote.call(create)[0] == 0:
                break
            time.sleep(FLAGS.settle_seconds)
        else:
            fate = "job is unfinished" if state == "READY" else "slice is gone"
            sys.exit(f"Error: the {fate} after {FLAGS.restarts} restarts.")
        if state != "READY" or not is_unsure:
            tpu_slice.install()  # A repair may have wiped the disk.
            job, was_repaired = new_job(command), False


def main(arguments: list[str], command: list[str]) -> None:
    match arguments, bool(command):
        case ["create"], False:
            remote.check_call(tpu_slice.create_command())
        case ["install"], False:
            tpu_slice.keep_source(replace=True)
            tpu_slice.add_key_to_agent()
            tpu_slice.install()
        case ["run"], True:
            tpu_slice.keep_source(replace=False)
            tpu_slice.add_key_to_agent()
            run(command)
        case ["stop"], False:
            remote.check_call(tpu_slice.ssh_command(_STOP))
        case ["delete"], False:
            tpu_slice.delete()
        case _:
            raise app.UsageError("Give create, install, stop, delete, or run -- COMMAND FLAGS.")


if __name__ == "__main__":
    remote.run(main)
