"""Answers questions, whether or not the right answers are known, and prints each choice.

Example:
  dream-jax predict --checkpoint=runs/ftlmpp --data=questions.csv --table=answers.csv
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, scoring

scoring.define_flags(several=False)
flags.DEFINE_string("table", None, "A CSV file for each question, its answer and the probability.")
flags.DEFINE_boolean(
    "explain", False, "Also finds what each turn adds to the answer's lead, by leaving it out."
)
FLAGS = flags.FLAGS


def main() -> None:
    if len(FLAGS.config + FLAGS.checkpoint) != 1:
        raise UserError("Give either --config or --checkpoint, once. See --help.")
    (split,) = scoring.start()
    from dream_jax import systems
    from dream_jax.config import flatten
    from dream_jax.evaluation.answer_table import answer_table, claim_table, described, write_table
    from dream_jax.evaluation.predictions import summary_table
    from dream_jax.training.distributed import by_leader, check_same_everywhere, say
    from dream_jax.workflows.score import score
    from dream_jax.workflows.score_many import claim_all, with_shots_from

    ((config, checkpoint),) = scoring.named_systems(FLAGS.config, FLAGS.checkpoint)
    config = config if checkpoint else with_shots_from(config, split)
    check_same_everywhere("the system", [flatten(config), checkpoint and checkpoint.info])
    claim_all([FLAGS.output])
    if FLAGS.table:
        by_leader(lambda: claim_table(FLAGS.table))
    result = score(systems.build(config, checkpoint), split, FLAGS.output, FLAGS.explain)
    for question, row in zip(split.questions, result.rows, strict=True):
        say(described(question, row, result))
    if result.metrics["labelled"]:
        say(summary_table([result]))
    if checkpoint and result.has_probabilities and "temperature" not in result.metrics:
        say("These probabilities are not calibrated. To calibrate them, run dream-jax calibrate.")
    if FLAGS.table:
        by_leader(lambda: write_table(FLAGS.table, answer_table(split.questions, result)))


if __name__ == "__main__":
    cli.run(main)
