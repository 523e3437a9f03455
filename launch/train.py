"""Trains a system into a run folder. Repeating the command resumes it.

Example:
  dream-jax train --config=ftlmpp --data=dream --workdir=runs/ftlmpp
"""

import shlex

from absl import flags

from dream_jax.config import load_config
from dream_jax.launch import cli

cli.define_config_flags()
cli.define_data_flags(split=False)
flags.DEFINE_string("workdir", None, "The run folder: local, or gs://...")
cli.define_cluster_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "data", "workdir")
    config = load_config(FLAGS.config, cli.config_overrides())
    cli.start_jax()
    from dream_jax.experiment import train
    from dream_jax.training.distributed import say

    if train(config, FLAGS.data, FLAGS.workdir):
        flag_list = shlex.join([f"--checkpoint={FLAGS.workdir}", f"--data={FLAGS.data}"])
        say(f"Finished. To score the best step: dream-jax evaluate {flag_list}")


if __name__ == "__main__":
    cli.run(main)
