"""Describes a data set as the paper's Tables 2, 4, 5 and 6 do, and counts its duplicates.

Question types come with --data=dream, or from the data folder's annotation/.

Example:
  dream-jax stats --data=dream --output=stats.json
"""

import json

from absl import flags

from dream_jax.launch import cli, data_flags

data_flags.define(split=False)
flags.DEFINE_string("output", None, "A file for the same figures as JSON.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("data")
    from dream_jax.storage import outputs
    from dream_jax.workflows.stats import describe, render

    output = outputs.reserve_file(FLAGS.output, "stats") if FLAGS.output else None
    described = describe(FLAGS.data)
    if output:
        outputs.write_file(output, "stats", json.dumps(described, indent=2))
    print(render(described))


if __name__ == "__main__":
    cli.run(main)
