"""Trains a system into a run folder. Repeating the command resumes it.

Example:
  dream-jax train --config=ftlmpp --data=dream --workdir=runs/ftlmpp
"""

import shlex

from absl import flags

from dream_jax.launch import cli, data_flags, devices

cli.define_config_flags()
data_flags.define(split=False)
flags.DEFINE_string("workdir", None, "The run folder: local, or gs://...")
devices.define_cluster_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "data", "workdir")
    config = cli.config()
    devices.start_jax()
    from dream_jax.training.distributed import say
    from dream_jax.workflows.train import train

    if train(config, FLAGS.data, FLAGS.workdir):
        flag_list = shlex.join([f"--checkpoint={FLAGS.workdir}", f"--data={FLAGS.data}"])
        say(f"Finished. To score the best step: dream-jax evaluate {flag_list}")


if __name__ == "__main__":
    cli.run(main)
