"""Measures the accuracy of a checkpoint, or of a system that needs no training.

Example:
  dream-jax evaluate --checkpoint=runs/ftlmpp --data=dream --split=dev --output=runs/ftlmpp/dev
"""

import functools

from absl import flags

from dream_jax.config import unflatten
from dream_jax.errors import UserError
from dream_jax.launch import cli, scoring

scoring.define_flags()
flags.DEFINE_enum(
    "steps",
    "best",
    ["best", "all", "follow"],
    "With a run folder: its best step, all that it keeps, or those and each new one until the "
    "run finishes. The last two write to OUTPUT/STEP.",
)
FLAGS = flags.FLAGS


def main() -> None:
    split = scoring.start(writes_each_step=FLAGS.steps != "best")
    from dream_jax import systems
    from dream_jax.data.sources import require_answers
    from dream_jax.evaluation.predictions import summary_table
    from dream_jax.storage import runs
    from dream_jax.training.distributed import by_leader, say
    from dream_jax.workflows.score import score, score_steps

    require_answers(split.questions, FLAGS.data, "Add it, or use the predict command.")
    if FLAGS.steps == "best":
        results = iter([score(scoring.load_system(), split)])
    elif FLAGS.checkpoint:
        run, follow = runs.Run(FLAGS.checkpoint), FLAGS.steps == "follow"
        results = score_steps(run, cli.config_overrides(), split, follow, FLAGS.output)
    else:
        raise UserError(f"--steps={FLAGS.steps} needs a run folder as --checkpoint.")

    table = []
    for result in results:
        table.append(result)
        if FLAGS.output:
            step = "" if FLAGS.steps == "best" else f"/{result.metrics['step']}"
            by_leader(functools.partial(result.write, FLAGS.output + step))
        if FLAGS.steps == "follow":
            say("Step {step}: {accuracy:.1%}".format(**result.metrics))
    if isinstance(systems.kind_of(unflatten(table[0].metrics["config"])), systems.Neural):
        table.append(score(systems.load("dsw"), split))
    say(summary_table(table))
    if FLAGS.data == "sample":
        say("The sample is too small to measure accuracy. For real figures, use --data=dream.")


if __name__ == "__main__":
    cli.run(main)
