"""Describes a data set as the paper's Tables 2, 4, 5 and 6 do, and counts its duplicates.

Question types come with --data=dream, or from the data folder's annotation/.

Example:
  dream-jax stats --data=dream --output=stats.json
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags

data_flags.define(split=False)
flags.DEFINE_string("output", None, "A file for the same figures as JSON.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("data")
    from dream_jax.storage import files
    from dream_jax.workflows.stats import describe, render

    if FLAGS.output and files.as_path(FLAGS.output) == files.as_path(FLAGS.data):
        raise UserError("--output would overwrite --data. Name another file.")
    described = describe(FLAGS.data)
    if FLAGS.output:
        files.write_json(files.as_path(FLAGS.output), described)
    print(render(described))


if __name__ == "__main__":
    cli.run(main)
