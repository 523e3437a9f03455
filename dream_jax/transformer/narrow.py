"""Frozen weights are held as narrow as loses nothing, or in int8, and widened only for a moment."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

_GROUP = 32  # Inputs that share a scale, so that an outlier coarsens only its neighbours.


class Int8(NamedTuple):
    steps_IO: Any
    scale_NO: Any  # For each group of inputs.

    def value(self) -> Any:
        """In float32. Like `narrowed`, it takes NumPy's arrays or JAX's."""
        groups, outputs = self.scale_NO.shape
        steps = self.steps_IO.reshape(groups, -1, outputs).astype(np.float32)
        return (steps * self.scale_NO[:, None].astype(np.float32)).reshape(-1, outputs)


def narrowed(name: str, value: Any, dtype: np.dtype, int8: bool) -> Any:
    """A frozen parameter as it is held, where products are computed in `dtype`."""
    if not name.endswith(".kernel"):
        return value if value.ndim > 1 else value.astype(np.float32)
    if not int8:
        return value if dtype == np.float32 else value.astype(dtype)
    inputs, outputs = value.shape
    groups = value.astype(np.float32).reshape(-1, math.gcd(inputs, _GROUP), outputs)
    scale_NO = (abs(groups).max(1) / 127).clip(1e-30).astype(jnp.bfloat16)
    steps = (groups / scale_NO[:, None].astype(np.float32)).round().clip(-127, 127)
    return Int8(steps.astype(np.int8).reshape(inputs, outputs), scale_NO)
