"""Writes a transformer's checkpoint as a Hugging Face folder, with a score.py that needs no JAX.

Example:
  dream-jax export --checkpoint=runs/cpu --output=exported
"""

from absl import flags

from dream_jax.launch import cli

flags.DEFINE_string("checkpoint", None, "A run folder (its best step) or RUN/checkpoints/STEP.")
flags.DEFINE_string("output", None, "A new or empty folder, or one that holds an earlier export.")
flags.DEFINE_bool("adapter", False, "Write only the LoRA update, for PEFT, instead of merging it.")
cli.define_plugin_flag()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("checkpoint", "output")
    import jax

    # An accelerator may be busy training, and one host of a pod would wait for the others.
    jax.config.update("jax_platforms", "cpu")
    from dream_jax.storage.runs import find_checkpoint
    from dream_jax.workflows.export import export

    checkpoint = find_checkpoint(FLAGS.checkpoint)
    export(checkpoint, FLAGS.output, FLAGS.adapter)
    print(f"Exported step {checkpoint.step} to {FLAGS.output}.")


if __name__ == "__main__":
    cli.run(main)
