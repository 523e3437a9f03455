"""Answers questions, whether or not the right answers are known, and prints each choice.

Example:
  dream-jax predict --checkpoint=runs/ftlmpp --data=questions.csv --table=answers.csv
"""

from absl import flags

from dream_jax.launch import cli, scoring

scoring.define_flags()
flags.DEFINE_string("table", None, "A CSV file for each question, its answer and the probability.")
FLAGS = flags.FLAGS


def main() -> None:
    split = scoring.start()
    from dream_jax.evaluation.answer_table import claim_table, confidences, write_table
    from dream_jax.evaluation.predictions import summary_table
    from dream_jax.training.distributed import by_leader, is_leader, say
    from dream_jax.workflows.score import score

    if FLAGS.table:
        by_leader(lambda: claim_table(FLAGS.table))
    result = score(scoring.load_system(), split)
    if FLAGS.output and is_leader():
        result.write(FLAGS.output)
    if FLAGS.table and is_leader():
        write_table(FLAGS.table, split.questions, result)
    for question, row, probability in zip(
        split.questions, result.rows, confidences(result), strict=True
    ):
        sure = "" if probability is None else f" ({probability:.0%})"
        cut = " (from part of the dialogue)" if row.truncated else ""
        say(f"{question}: {question.text}\n  -> {question.options[row.prediction]}{sure}{cut}")
    if result.metrics["labelled"]:
        say(summary_table([result]))
    if FLAGS.checkpoint and result.has_logits and "temperature" not in result.metrics:
        say("These probabilities are not calibrated. To calibrate them, run dream-jax calibrate.")


if __name__ == "__main__":
    cli.run(main)
