"""Averages the weights of several checkpoints of one model into a new checkpoint.

Example:
  dream-jax average --checkpoints=runs/cpu/checkpoints/200,runs/cpu/checkpoints/400 --output=mean
"""

from absl import flags

from dream_jax.launch import cli

cli.define_list(
    "checkpoints",
    "Run folders (their best steps) or RUN/checkpoints/STEP. One run folder alone means every step "
    "that it keeps.",
    commas=True,
)
flags.DEFINE_string("output", None, "A new or empty folder, which then serves as a --checkpoint.")
cli.define_plugin_flag()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("checkpoints", "output")
    cli.start_jax()
    from dream_jax.workflows.average import average

    members = average(FLAGS.checkpoints, FLAGS.output).info["average_of"]
    print(f"{FLAGS.output} holds the average of:", *members, sep="\n  ")


if __name__ == "__main__":
    cli.run(main)
