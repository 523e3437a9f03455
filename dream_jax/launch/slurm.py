"""Submits a dream-jax command to Slurm.

A command that has --cluster gets one process for each GPU, and any other gets one process.
Run it from the environment, and the shared folder, that the job should use.

Example:
  python launch/slurm.py --nodes=2 --gpus_per_node=8 --sbatch=--partition=gpu -- \\
      train --config=pod --data=data/dream --workdir=runs/pod
"""

import shlex
import sys

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, remote

flags.DEFINE_integer("nodes", 1, "How many machines.", lower_bound=1)
flags.DEFINE_integer("gpus_per_node", 8, "How many GPUs on each.", lower_bound=1)
flags.DEFINE_integer("cpus_per_gpu", 4, "How many CPU cores for each GPU.", lower_bound=1)
flags.DEFINE_string("memory_per_gpu", "32G", "How much of the machine's memory for each GPU.")
flags.DEFINE_string("time", "4:00:00", "The time limit.")
flags.DEFINE_integer("requeues", 0, "How often a run that reaches the time limit queues again.")
flags.DEFINE_boolean("dry_run", False, "Print what would be run, and run nothing.")
cli.define_list("sbatch", "One more argument for sbatch.")
FLAGS = flags.FLAGS

# The signal before the time limit reaches only srun's tasks. Cancelling reaches this shell too.
# Some versions of srun do not inherit --cpus-per-task. 143 is the status after SIGTERM.
_SCRIPT = """#!/bin/sh
trap 'requeues=0' TERM
requeues={requeues}
srun --kill-on-bad-exit=1 ${{SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}} {job}
status=$?
if [ $status = 143 ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt $requeues ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


def resources(tasks: int) -> list[str]:
    """Slurm's own default is one core. It refuses two ways of asking, so the user's way wins."""
    wanted = {
        "--cpus-per": f"--cpus-per-task={FLAGS.cpus_per_gpu * FLAGS.gpus_per_node // tasks}",
        "--mem": f"--mem-per-gpu={FLAGS.memory_per_gpu}",
    }
    return [x for kind, x in wanted.items() if not any(s.startswith(kind) for s in FLAGS.sbatch)]


def main(*command: str) -> None:
    if not command:
        raise UserError("Give the dream-jax command and its flags after --.")
    is_shared = command[0] in remote.ON_SEVERAL_PROCESSES
    if FLAGS.nodes > 1 and not is_shared:
        raise UserError(f"{command[0]} runs as one process, so give it --nodes=1.")
    tasks = FLAGS.gpus_per_node if is_shared else 1
    options = [
        "--job-name=dream-jax",
        f"--nodes={FLAGS.nodes}",
        f"--ntasks-per-node={tasks}",
        f"--gpus-per-node={FLAGS.gpus_per_node}",
        *resources(tasks),
        f"--time={FLAGS.time}",
        "--signal=TERM@120",  # Time to save before the limit.
        "--requeue",  # A preempted job runs again, and so resumes.
        "--open-mode=append",
    ]
    job = [sys.executable, "-m", "dream_jax.launch.main", *remote.for_cluster(command, "slurm")]
    script = _SCRIPT.format(job=shlex.join(job), requeues=FLAGS.requeues)
    remote.call("sbatch", *options, *FLAGS.sbatch, stdin=script, check=True)


if __name__ == "__main__":
    cli.run(main, takes_arguments=True)
