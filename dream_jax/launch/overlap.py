"""Finds the dialogues of one data set that recur in another, exactly or reworded.

Case, spacing, punctuation and speaker labels do not count.

Example:
  dream-jax overlap --data=dream --split=dev --against=dream --output=overlap.json
"""

import json

from absl import flags

from dream_jax.launch import cli, data_flags

data_flags.define()
flags.DEFINE_string(
    "against", None, "The data to look in, named like --data. If it is --data, its other splits."
)
flags.DEFINE_string("against_split", None, "Look in this split of --against alone, not in all.")
flags.DEFINE_string("output", None, "A JSON file for the recurring ids and every matching pair.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("data", "against")
    from dream_jax.storage import outputs
    from dream_jax.workflows.overlap_report import overlap, render

    output = FLAGS.output and outputs.reserve_file(FLAGS.output, "overlap")
    found = overlap(FLAGS.data, FLAGS.split, FLAGS.against, FLAGS.against_split)
    if output:
        outputs.write_file(output, "overlap", json.dumps(found, indent=2, ensure_ascii=False))
    print(render(found))


if __name__ == "__main__":
    cli.run(main)
