"""Submits a dream-jax command to Slurm, as one process for each GPU.

Run it from the environment, and the shared folder, that the job should use.

Example:
  python launch/slurm.py --nodes=2 --gpus_per_node=8 --sbatch=--partition=gpu -- \\
      train --config=pod --data=data/dream --workdir=runs/pod
"""

import shlex
import sys

from absl import app, flags

from dream_jax.launch import remote

flags.DEFINE_integer("nodes", 1, "How many machines.", lower_bound=1)
flags.DEFINE_integer("gpus_per_node", 8, "How many GPUs on each.", lower_bound=1)
flags.DEFINE_string("time", "4:00:00", "The time limit.")
flags.DEFINE_multi_string("sbatch", [], "One more argument for sbatch. May be repeated.")
FLAGS = flags.FLAGS


def main(arguments: list[str], command: list[str]) -> None:
    if arguments or not command:
        raise app.UsageError("Give the dream-jax command and its flags after --.")
    job = [sys.executable, "-m", "dream_jax.launch.main", *command, "--cluster=slurm"]
    options = [
        "--job-name=dream-jax",
        f"--nodes={FLAGS.nodes}",
        f"--ntasks-per-node={FLAGS.gpus_per_node}",
        f"--gpus-per-node={FLAGS.gpus_per_node}",
        f"--time={FLAGS.time}",
        "--signal=TERM@120",  # Time to save before the limit.
        "--requeue",  # A preempted job runs again, and so resumes.
        "--open-mode=append",
    ]
    script = f"#!/bin/sh\nexec srun --kill-on-bad-exit=1 {shlex.join(job)}\n"
    remote.check_call(["sbatch", *options, *FLAGS.sbatch], stdin=script)


if __name__ == "__main__":
    remote.run(main)
