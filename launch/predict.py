"""Answers questions, whether or not the right answers are known, and prints each choice.

Example:
  dream-jax predict --checkpoint=runs/ftlmpp --data=questions.csv --output=answers
"""

from absl import flags

from dream_jax.launch import cli, scoring

scoring.define_flags()
FLAGS = flags.FLAGS


def main() -> None:
    split = scoring.start()
    from dream_jax.evaluation.predictions import summary_table
    from dream_jax.training.distributed import is_leader, say
    from dream_jax.workflows.score import score

    result = score(scoring.load_system(), split)
    if FLAGS.output and is_leader():
        result.write(FLAGS.output)
    for question, row in zip(split.questions, result.rows, strict=True):
        cut = " (from part of the dialogue)" if row.truncated else ""
        say(f"{question}: {question.text}\n  -> {question.options[row.prediction]}{cut}")
    if result.metrics["labelled"]:
        say(summary_table([result]))


if __name__ == "__main__":
    cli.run(main)
