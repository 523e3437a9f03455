"""Messages that do not tear a progress bar."""

import functools
import logging
import sys

from tqdm import tqdm

LOG = logging.getLogger("dream_jax")  # A copy of each message, which --log_dir keeps.
LOG.addHandler(logging.NullHandler())
LOG.propagate = False


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()
    LOG.info(message, stacklevel=2)


def warn(message: str) -> None:
    tqdm.write(f"WARNING: {message}", file=sys.stderr)
    LOG.warning(message, stacklevel=2)


@functools.cache  # A command may load a file several times.
def note(message: str) -> None:
    tqdm.write(f"Note: {message}", file=sys.stderr)
    LOG.info(message, stacklevel=2)
