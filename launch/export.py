"""Writes a decoder's checkpoint as a Hugging Face folder, with LoRA merged.

Example:
  dream-jax export --checkpoint=runs/cpu --output=exported
"""

from absl import flags

from dream_jax.launch import cli

flags.DEFINE_string("checkpoint", None, "A run folder (its best step) or RUN/checkpoints/STEP.")
flags.DEFINE_string("output", None, "A new or empty folder.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("checkpoint", "output")
    cli.start_jax()
    from dream_jax.export import export
    from dream_jax.runs import find_checkpoint

    checkpoint = find_checkpoint(FLAGS.checkpoint)
    export(checkpoint, FLAGS.output)
    print(f"Exported step {checkpoint.step} to {FLAGS.output}.")


if __name__ == "__main__":
    cli.run(main)
