"""Trains a system into a run folder. Repeating the command resumes it.

Example:
  dream-jax train --config=ftlmpp --data=dream --workdir=runs/ftlmpp
"""

import shlex

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags

cli.define_config_flags()
data_flags.define(split=False)
flags.DEFINE_string("workdir", None, "The run folder: local, or gs://...")
cli.define_cluster_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "data", "workdir")
    config = cli.config()
    cli.start_jax(config)
    from dream_jax.data.sources import available_splits, dev_questions
    from dream_jax.storage.runs import Run
    from dream_jax.training.distributed import say
    from dream_jax.workflows.runner import Job, Runner

    is_patient = config.train.patience and "train.patience" in cli.config_overrides()
    if is_patient and not dev_questions(FLAGS.data):
        raise UserError(
            f"config.train.patience would have no effect: {FLAGS.data} has no dev questions."
        )
    Runner().train(Job(config, FLAGS.data, run=Run(FLAGS.workdir)))
    plugins = [f"--plugin={file}" for file in FLAGS.plugin]
    # Its accuracy on what it has trained on would say nothing.
    data = FLAGS.data if "dev" in available_splits(FLAGS.data) else "NEW_QUESTIONS"
    flag_list = shlex.join([f"--checkpoint={FLAGS.workdir}", f"--data={data}", *plugins])
    say(f"Finished. To score the best step: dream-jax evaluate {flag_list}")


if __name__ == "__main__":
    cli.run(main)
