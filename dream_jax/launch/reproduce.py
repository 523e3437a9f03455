"""Runs the paper's systems and ablations, and writes Tables 8 and 9 beside the paper's figures.

Repeating the command resumes it. Dotted --config.KEY flags apply to each system that has them.

Example:
  dream-jax reproduce --data=dream --workdir=runs/paper --config.knowledge.conceptnet=conceptnet
"""

from absl import flags

from dream_jax.launch import cli, data_flags

cli.define_config_key_flags()
data_flags.define(split=False)
flags.DEFINE_string("workdir", None, "A folder for the runs, their predictions and the tables.")
cli.define_list(
    "systems", "Config names. The default is those that take minutes on a CPU.", commas=True
)
flags.DEFINE_boolean("neural", False, "Also run the neural systems and both ensembles.")
flags.DEFINE_integer("seeds", 3, "How many seeds each trained system gets.", lower_bound=1)
flags.DEFINE_boolean("ablations", True, "Run the chosen systems' ablations.")
cli.define_cluster_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("data", "workdir")
    cli.start_jax()
    from dream_jax.training.distributed import say
    from dream_jax.workflows.reproduce import NEURAL, QUICK, Reproduction

    names = dict.fromkeys([*(FLAGS.systems or QUICK), *(NEURAL if FLAGS.neural else ())])
    overrides = cli.config_overrides()
    reproduction = Reproduction(FLAGS.data, FLAGS.workdir, FLAGS.seeds, overrides, FLAGS.plugin)
    say(reproduction.run(list(names), FLAGS.ablations))


if __name__ == "__main__":
    cli.run(main)
