"""Measures the accuracy of checkpoints, of systems that need no training, or of another tool.

Every system is scored on every --data. Several go to OUTPUT/DATA/SYSTEM. Repeat a command that
was stopped, and it goes on from where it was.

Example:
  dream-jax evaluate --checkpoint=runs/ftlmpp --data=dream --split=dev --output=runs/ftlmpp/dev
"""

from typing import TYPE_CHECKING

from absl import flags

from dream_jax.config import Config, unflatten
from dream_jax.errors import UserError
from dream_jax.launch import cli, scoring

if TYPE_CHECKING:
    from dream_jax.evaluation.predictions import Predictions
    from dream_jax.storage.runs import Checkpoint
    from dream_jax.workflows.score import Split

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
    "In place of a system: another tool's answers, as JSONL or CSV with dialogue_id, "
    "question_index, and scores or prediction. --config.name names it.",
)
FLAGS = flags.FLAGS


def main() -> None:
    if bool(FLAGS.config or FLAGS.checkpoint) == bool(FLAGS.scores):
        raise UserError("Give either --config or --checkpoint, or else --scores. See --help.")
    if FLAGS.steps != "best" and (FLAGS.config or FLAGS.scores):
        raise UserError(f"--steps={FLAGS.steps} takes only run folders, as --checkpoint.")
    splits = scoring.start()
    from dream_jax.evaluation.predictions import summary_table
    from dream_jax.training.distributed import say

    table = _of_another_tool(splits) if FLAGS.scores else _of_our_systems(splits)
    sets = [split.data for split in splits]
    table.sort(key=lambda entry: sets.index(entry[1].metrics["data"]))
    say(summary_table([result for _, result in table], [name for name, _ in table]))
    if "sample" in sets:
        say("The sample is too small to measure accuracy. For real figures, use --data=dream.")


def _of_another_tool(splits: list["Split"]) -> list[tuple[str, "Predictions"]]:
    from dream_jax.training.distributed import by_leader
    from dream_jax.workflows.score import score_file

    overrides = cli.config_overrides()
    if len(splits) > 1 or overrides.keys() - {"name"}:
        raise UserError("--scores takes one --data, and no config key but --config.name.")
    result = score_file(FLAGS.scores, splits[0], overrides.get("name"))
    if FLAGS.output:
        by_leader(lambda: result.write(FLAGS.output))
    return [(result.name, result)]


def _of_our_systems(splits: list["Split"]) -> list[tuple[str, "Predictions"]]:
    from dream_jax import systems
    from dream_jax.data.sources import require_answers
    from dream_jax.storage import files, runs
    from dream_jax.training.distributed import say
    from dream_jax.workflows.score import score
    from dream_jax.workflows.score_many import Scorer, claim_all, short_names

    for split in splits:
        require_answers(split.questions, split.data, "Add it, or use the predict command.")
    configs = list(dict.fromkeys(FLAGS.config))
    paths = list(dict.fromkeys(str(files.as_path(path)) for path in FLAGS.checkpoint))
    names = short_names([*(name.removesuffix(".py") for name in configs), *paths])
    sets = short_names([f"{x.data}-{x.name}" if x.name else x.data for x in splits])
    is_one = len(names) == len(sets) == 1
    outputs = {
        name: [FLAGS.output and FLAGS.output + f"/{data}/{name}" * (not is_one) for data in sets]
        for name in names
    }
    scorer, table = Scorer(splits), []
    if FLAGS.steps == "best":  # A mistake in any system or folder is found before the work.
        found = scoring.named_systems(configs, paths)
        claim_all([output for own in outputs.values() for output in own])
        for name, system in zip(names, found, strict=True):
            table += [(name, result) for result in scorer.system(*system, outputs[name])]
    else:
        for name, path in zip(names, paths, strict=True):
            run, follow = runs.Run(path), FLAGS.steps == "follow"
            for result in scorer.steps(run, _config_of, outputs[name], follow):
                table.append((name, result))
                if follow:
                    where = "" if is_one else f" ({name} on {result.metrics['data']})"
                    say("Step {step}: {accuracy:.1%}".format(**result.metrics) + where)
    if len(names) == 1:
        table = [(result.name, result) for _, result in table]
        if isinstance(systems.kind_of(unflatten(table[0][1].metrics["config"])), systems.Neural):
            table += [("dsw", score(systems.load("dsw"), split)) for split in splits]
    return table


def _config_of(checkpoint: "Checkpoint") -> Config:
    return scoring.named_systems([], [str(checkpoint.path)])[0][0]


if __name__ == "__main__":
    cli.run(main)
