"""Combines the predictions of several systems on the same questions, or lists doubtful labels.

Example:
  dream-jax ensemble --predictions=runs/gbdtpp/dev,runs/ftlmpp/dev,runs/cpu/dev --output=voted
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags

cli.define_list("predictions", "A folder that evaluate or predict wrote.", commas=True)
flags.DEFINE_enum("mode", "vote", ["vote", "mean"], "By majority, or by mean probability.")
flags.DEFINE_string("output", None, "A folder for predictions.jsonl and metrics.json.")
flags.DEFINE_string(
    "doubts", None, "A CSV file for the labels that look wrong. One system will do."
)
data_flags.define(split=False)
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("predictions")
    from dream_jax.data.sources import load_questions
    from dream_jax.evaluation.answer_table import doubt_table, write_table
    from dream_jax.evaluation.comparison import summary
    from dream_jax.evaluation.ensemble import ensemble
    from dream_jax.evaluation.predictions import Predictions, claim_output
    from dream_jax.storage import files

    if len(FLAGS.predictions) < 2 and (FLAGS.output or not FLAGS.doubts):
        raise UserError("An ensemble needs at least two folders in --predictions.")
    if FLAGS.output and files.as_path(FLAGS.output) in map(files.as_path, FLAGS.predictions):
        raise UserError("--output would overwrite one of --predictions. Name another folder.")
    members = list(map(Predictions.read, FLAGS.predictions))
    if FLAGS.output:
        claim_output(FLAGS.output)
    result = ensemble(members, FLAGS.mode)
    print(summary([*members, result] if len(members) > 1 else members))
    if FLAGS.doubts:
        scored = result.metrics
        questions = load_questions(FLAGS.data or scored["data"], scored["split"] or "dev")
        table = doubt_table(questions, ensemble(members, "mean"))
        write_table(FLAGS.doubts, table)
        print(f"{FLAGS.doubts} lists {len(table) - 1:,} labels, most doubtful first.")
    if FLAGS.output:
        result.write(FLAGS.output)


if __name__ == "__main__":
    cli.run(main)
