"""The flags that name a data set."""

from absl import flags


def define(split: bool = True) -> None:
    flags.DEFINE_string(
        "data", None, "sample, dream, a folder with train, dev and test files, or one file."
    )
    if split:
        flags.DEFINE_string("split", "dev", "train, dev or test. One file has no splits.")
