"""Trains a grid of settings with several seeds each, and chooses on dev.

Repeating the command resumes it. Several copies of it that share --workdir divide the runs.

Example:
  dream-jax sweep --config=cpu --data=dream --workdir=runs/rates --seeds=3 \\
      --grid=train.learning_rate=1e-4,3e-4 --grid=model.speaker_embedding=true,false
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags

cli.define_config_flags()
data_flags.define(split=False)
flags.DEFINE_string("workdir", None, "A folder for the runs and the tables.")
cli.define_list("grid", "KEY=V1,V2: a config key and its values.")
flags.DEFINE_integer("seeds", 3, "How many each setting gets, from train.seed up.", lower_bound=1)
flags.DEFINE_boolean("train", True, "--notrain scores each setting as it stands, as for prompts.")
flags.DEFINE_boolean("test", False, "Also score the winner on test. Give it once you have chosen.")
cli.define_cluster_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "data", "workdir")
    config = cli.unchecked_config()  # A key may take effect in only some of the grid.
    cli.start_jax(config)
    from dream_jax.training.distributed import say
    from dream_jax.workflows.sweep import parse_grid, sweep

    grid = parse_grid(FLAGS.grid)
    options = FLAGS.train, FLAGS.test, cli.config_overrides()
    result = sweep(config, grid, FLAGS.seeds, FLAGS.data, FLAGS.workdir, *options)
    if not result["winner"]:
        raise UserError("No setting trained with every seed. Try a lower train.learning_rate.")
    say(f"The winner's runs are in {FLAGS.workdir.rstrip('/')}/{result['winner']}")


if __name__ == "__main__":
    cli.run(main)
