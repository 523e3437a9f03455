"""The flags that name a data set, and say how to read it."""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli

FLAGS = flags.FLAGS

_DATA = "sample, dream, a folder with train, dev and test files, or one file."
_ANSWERS = """How --data writes its answers, if its rows do not show it: text, letter, index0 (0 is
the first option) or index1 (1 is)."""
_FIELD = """FIELD=COLUMN reads dialogue, question, choice, answer or dialogue_id from a column of
--data that has another name."""


def define(split: bool = True, lists: bool = False) -> None:
    """With `lists`, --data and --split each take several."""
    if lists:
        cli.define_list("data", _DATA)
        cli.define_list("split", "train, dev or test.", ["dev"], commas=True)
    else:
        flags.DEFINE_string("data", None, _DATA)
        if split:
            flags.DEFINE_string("split", "dev", "train, dev or test.")
    flags.DEFINE_string("answers", None, _ANSWERS)
    cli.define_list("field", _FIELD)
    cli.after_parsing(_settle)


def _settle() -> None:
    """Makes each name of --data hold --answers and --field too. One file ignores no --split."""
    if FLAGS.data and (FLAGS.answers or FLAGS.field):
        names = list(map(_with_options, _values("data")))
        FLAGS["data"].value = names if isinstance(FLAGS.data, list) else names[0]
    if FLAGS.data and "split" in FLAGS and FLAGS["split"].present and len(_values("data")) == 1:
        from dream_jax.data.sources import check_split

        for split in _values("split"):
            check_split(_values("data")[0], split)


def _values(flag: str) -> list[str]:
    value = getattr(FLAGS, flag)
    return value if isinstance(value, list) else [value]


def _with_options(data: str) -> str:
    from dream_jax.data.sources import split_options

    options = [("answers", FLAGS.answers)] if FLAGS.answers else []
    for each in FLAGS.field:
        field, equals, column = each.partition("=")
        if not equals:
            raise UserError(f"--field={each} names no column. Write --field={each}=COLUMN.")
        options.append((field, column))
    path, reading = split_options(data)
    return reading.updated(options).added_to(path)
