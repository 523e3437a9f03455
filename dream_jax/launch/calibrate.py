"""Fits a checkpoint's temperature on dev, so that predict gives calibrated probabilities.

It adds one small file to the checkpoint, and changes no score and no answer.

Example:
  dream-jax calibrate --checkpoint=runs/cpu --data=dream
"""

from absl import flags

from dream_jax.launch import cli, data_flags

flags.DEFINE_string("checkpoint", None, "A run folder (its best step) or RUN/checkpoints/STEP.")
data_flags.define(split=False)
cli.define_config_key_flags()
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("checkpoint", "data")
    cli.start_jax()
    from dream_jax.storage.runs import find_checkpoint
    from dream_jax.workflows.calibrate import calibrate

    checkpoint = find_checkpoint(FLAGS.checkpoint)
    print(
        "Temperature {temperature:.3g}, fitted on {questions:,} questions, of which {accuracy:.1%} "
        "are answered right.\nThe answers' mean probability goes from {confidence_before:.1%} to "
        "{confidence_after:.1%}, and the loss from {loss_before:.3f} to {loss_after:.3f}.".format(
            **calibrate(checkpoint, FLAGS.data, cli.config_overrides())
        )
    )
    unfinished = ", of an unfinished run" if checkpoint.is_unfinished else ""
    print(f"It is saved in {checkpoint.path}{unfinished}.")


if __name__ == "__main__":
    cli.run(main)
