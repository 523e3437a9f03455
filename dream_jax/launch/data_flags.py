"""The flags that name a data set, and say how to read it."""

from absl import flags

from dream_jax.errors import UserError

FLAGS = flags.FLAGS


def define(split: bool = True) -> None:
    flags.DEFINE_string(
        "data", None, "sample, dream, a folder with train, dev and test files, or one file."
    )
    if split:
        flags.DEFINE_string("split", "dev", "train, dev or test. One file has no splits.")
    flags.DEFINE_string(
        "answers",
        None,
        "How --data writes its answers, if its rows do not show it: text, letter, index0 "
        "(0 is the first option) or index1 (1 is).",
    )
    flags.DEFINE_multi_string(
        "field",
        [],
        "FIELD=COLUMN reads dialogue, question, choice, answer or dialogue_id from a column of "
        "--data that has another name. May be repeated. See docs/data.md.",
    )


def settle() -> None:
    """Folds --answers and --field into --data, which is all that the commands hand on."""
    if "field" not in FLAGS or not FLAGS.data or not (FLAGS.answers or FLAGS.field):
        return
    from dream_jax.data.reading import split_options

    options = [("answers", FLAGS.answers)] if FLAGS.answers else []
    for each in FLAGS.field:
        field, equals, column = each.partition("=")
        if not equals:
            raise UserError(f"--field={each} names no column. Write --field={each}=COLUMN.")
        options.append((field, column))
    path, reading = split_options(FLAGS.data)
    FLAGS["data"].value = reading.updated(options).added_to(path)
