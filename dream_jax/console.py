"""Messages that do not tear a progress bar."""

import functools
import sys

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()


def warn(message: str) -> None:
    tqdm.write(f"WARNING: {message}", file=sys.stderr)


@functools.cache  # A command may load a file several times.
def note(message: str) -> None:
    tqdm.write(f"Note: {message}", file=sys.stderr)
