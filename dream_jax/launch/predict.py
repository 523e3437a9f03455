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
    scoring.start()
    from dream_jax import systems
    from dream_jax.configs import load_config
    from dream_jax.evaluation.answer_table import answer_table, claim_table, described, write_table
    from dream_jax.evaluation.comparison import summary
    from dream_jax.storage import files
    from dream_jax.training.distributed import by_leader, say, together
    from dream_jax.workflows.runner import Job, Runner, claim

    runner, source = Runner(), [*map(load_config, FLAGS.config), *FLAGS.checkpoint]
    split = runner.split(FLAGS.data, FLAGS.split)
    found = together(lambda: systems.find(source, cli.config_overrides(), FLAGS.plugin))
    ((config, checkpoint),) = found
    output = files.as_path(FLAGS.output) if FLAGS.output else None
    job = Job(config, FLAGS.data, FLAGS.split, output, checkpoint, explain=FLAGS.explain)
    claim([job])
    if FLAGS.table:
        by_leader(lambda: claim_table(FLAGS.table))
    (result,) = runner.run([job])
    for question, row in zip(split.questions, result.rows, strict=True):
        say(described(question, row, result))
    if result.metrics["labelled"]:
        say(summary([result]))
    if checkpoint and result.has_probabilities and "temperature" not in result.metrics:
        say("These probabilities are not calibrated. To calibrate them, run dream-jax calibrate.")
    if FLAGS.table:
        by_leader(lambda: write_table(FLAGS.table, answer_table(split.questions, result)))


if __name__ == "__main__":
    cli.run(main)
