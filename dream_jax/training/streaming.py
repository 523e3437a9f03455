"""Reads a checkpoint's parameters on the host, a few at a time, whatever mesh saved them."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import orbax.checkpoint as ocp

from dream_jax.errors import DamagedError, UserError
from dream_jax.nn.learner import Learner
from dream_jax.storage.runs import Checkpoint

_NUMBERS_AT_ONCE = 2**23  # Each read opens the checkpoint anew, so small arrays share one.


def trained_values(checkpoint: Checkpoint, learner: Learner) -> Iterator[tuple[str, np.ndarray]]:
    """In the order of their names. Damage may show only after the last, so read to the end."""
    names = sorted(learner.shapes.keys() - learner.frozen)
    ends = itertools.accumulate(math.prod(learner.shapes[name]) for name in names)
    turns = {name: end // _NUMBERS_AT_ONCE for name, end in zip(names, ends, strict=True)}
    checksum = 0
    for _, some in itertools.groupby(names, turns.get):
        for name, value in _read(checkpoint, list(some)).items():
            checksum += int(value.view(np.uint32).sum(dtype=np.uint32))
            yield name, value
    if checksum % 2**32 != checkpoint.info["checksums"]["params"]:
        raise DamagedError(
            f"The checkpoint {checkpoint.path} is damaged: its params fail their checksum."
        )


def _read(checkpoint: Checkpoint, names: list[str]) -> dict[str, np.ndarray]:
    as_numpy = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
    args = ocp.args.PyTreeRestore(dict.fromkeys(names, 0), as_numpy, partial_restore=True)
    try:
        return ocp.PyTreeCheckpointHandler().restore(checkpoint.path / "params", args=args)
    except Exception as error:  # Orbax and TensorStore raise many kinds, some bare.
        raise UserError(
            f"Cannot read the params of {checkpoint.path} ({str(error)[:200]}). Try again. If "
            "they never open, the checkpoint is damaged, so name an earlier one."
        ) from error
