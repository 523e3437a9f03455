"""The flags that name a data set, and say how to read it."""

from absl import flags

from dream_jax.errors import UserError

FLAGS = flags.FLAGS

_all_data: list[str] = []
_takes_several = False


def define(split: bool = True, several: bool = False) -> None:
    global _takes_several
    _takes_several = several
    flags.DEFINE_multi_string(  # Any other kind of flag would keep the last and drop the rest.
        "data",
        None,
        "sample, dream, a folder with train, dev and test files, or one file."
        + " May be repeated." * several,
        FLAGS,
    )
    if split:
        flags.DEFINE_string("split", "dev", "train, dev or test. One file has no splits.", FLAGS)
    flags.DEFINE_string(
        "answers",
        None,
        "How --data writes its answers, if its rows do not show it: text, letter, index0 "
        "(0 is the first option) or index1 (1 is).",
        FLAGS,
    )
    flags.DEFINE_multi_string(
        "field",
        [],
        "FIELD=COLUMN reads dialogue, question, choice, answer or dialogue_id from a column of "
        "--data that has another name. May be repeated. See docs/data.md.",
        FLAGS,
    )


def all_data() -> list[str]:
    return list(_all_data)


def settle() -> None:
    """Makes --data one name, the first, that holds --answers and --field too."""
    if "field" not in FLAGS or not FLAGS.data:
        return
    if len(FLAGS.data) > 1 and not _takes_several:
        raise UserError(
            f"--data is given {len(FLAGS.data)} times, and this command reads one data set. To "
            "train on several, name the others in --config.train.mix."
        )
    _all_data[:] = map(_with_options, FLAGS.data)
    FLAGS["data"].value = _all_data[0]


def _with_options(data: str) -> str:
    if not (FLAGS.answers or FLAGS.field):
        return data
    from dream_jax.data.reading import split_options

    options = [("answers", FLAGS.answers)] if FLAGS.answers else []
    for each in FLAGS.field:
        field, equals, column = each.partition("=")
        if not equals:
            raise UserError(f"--field={each} names no column. Write --field={each}=COLUMN.")
        options.append((field, column))
    path, reading = split_options(data)
    return reading.updated(options).added_to(path)
