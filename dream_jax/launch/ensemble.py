"""Combines the predictions of several systems on the same questions.

Example:
  dream-jax ensemble --predictions=runs/gbdtpp/dev,runs/ftlmpp/dev,runs/cpu/dev --output=voted
"""

from absl import flags

from dream_jax.launch import cli

flags.DEFINE_list("predictions", None, "Folders that evaluate or predict wrote, with commas.")
flags.DEFINE_enum(
    "mode",
    "vote",
    ["vote", "mean"],
    "vote: the majority, with ties settled by mean probability. mean: mean probability alone.",
)
flags.DEFINE_string("output", None, "A folder for predictions.jsonl and metrics.json.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("predictions")
    from dream_jax.errors import UserError
    from dream_jax.evaluation.ensemble import ensemble
    from dream_jax.evaluation.predictions import Predictions, claim_output, summary_table
    from dream_jax.storage import files

    if FLAGS.output and files.as_path(FLAGS.output) in map(files.as_path, FLAGS.predictions):
        raise UserError("--output would overwrite one of --predictions. Name another folder.")
    members = list(map(Predictions.read, FLAGS.predictions))
    if FLAGS.output:
        claim_output(FLAGS.output)
    result = ensemble(members, FLAGS.mode)
    if FLAGS.output:
        result.write(FLAGS.output)
    print(summary_table([*members, result]))


if __name__ == "__main__":
    cli.run(main)
