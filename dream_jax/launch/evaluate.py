"""Measures the accuracy of checkpoints, of systems that need no training, or of another tool.

Every system is scored on every --data and --split. Several go to OUTPUT/DATA/SYSTEM. Repeat a
command that was stopped, and it goes on from where it was.

Example:
  dream-jax evaluate --checkpoint=runs/ftlmpp --data=dream --split=dev --output=runs/ftlmpp/dev
"""

import itertools

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, scoring

scoring.define_flags(several=True)
flags.DEFINE_enum(
    "steps",
    "best",
    ["best", "all", "follow"],
    "With a run folder: its best step, all that it keeps, or those and each new one for as long "
    "as it trains. The last two write to OUTPUT/STEP.",
)
flags.DEFINE_string(
    "scores",
    None,
    "In place of a system: another tool's scores or predictions, or a log of "
    "lm-evaluation-harness. --config.name names it.",
)
FLAGS = flags.FLAGS


def main() -> None:
    if bool(FLAGS.config or FLAGS.checkpoint) == bool(FLAGS.scores):
        raise UserError("Give either --config or --checkpoint, or else --scores. See --help.")
    if FLAGS.steps != "best" and (FLAGS.config or FLAGS.scores):
        raise UserError(f"--steps={FLAGS.steps} takes only run folders, as --checkpoint.")
    scoring.start()
    from dream_jax.evaluation.comparison import summary
    from dream_jax.training.distributed import say
    from dream_jax.workflows.evaluate import evaluate_all
    from dream_jax.workflows.runner import Split, score_file

    sets, overrides = list(itertools.product(FLAGS.data, FLAGS.split)), cli.config_overrides()
    if not FLAGS.scores:
        named = FLAGS.config, FLAGS.checkpoint, sets
        results = evaluate_all(*named, FLAGS.output, overrides, FLAGS.plugin, FLAGS.steps)
    elif len(sets) > 1 or overrides.keys() - {"name"}:
        raise UserError("--scores takes one set of questions, and no key but --config.name.")
    else:
        split = Split.load(*sets[0])
        results = [score_file(FLAGS.scores, split, overrides.get("name"), FLAGS.output)]
    say(summary(results))
    if any(result.metrics["data"] == "sample" for result in results):
        say("The sample is too small to measure accuracy. For real figures, use --data=dream.")


if __name__ == "__main__":
    cli.run(main)
