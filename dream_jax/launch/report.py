"""Compares systems on one self-contained page, from their predictions.

Beside FILE.html it writes the figures as FILE.json, the plots into FILE_plots/, and the tables, as
LaTeX and CSV, into FILE_tables/. Several of --data or --split add one table of systems by sets.

Example:
  dream-jax report --predictions=runs/dsw/dev,runs/ftlmpp/dev --data=dream --output=report.html
"""

from absl import flags

from dream_jax.launch import cli, data_flags

cli.define_list("predictions", "A predictions folder, a run or a sweep.", commas=True)
data_flags.define(lists=True)
flags.DEFINE_string("group_by", "", "A column of the first --data, to give accuracy by its values.")
flags.DEFINE_string("output", None, "The page: FILE.html.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("predictions", "data", "output")
    from dream_jax.report.page import write_report

    sets = [(data, split) for data in FLAGS.data for split in FLAGS.split]
    write_report(FLAGS.predictions, sets, FLAGS.output, FLAGS.group_by)
    print(f"Wrote {FLAGS.output}.")


if __name__ == "__main__":
    cli.run(main)
