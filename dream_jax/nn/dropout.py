"""Dropout whose masks depend on a row's key alone, and so not on the mesh or the batch."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: every input bit flips about half of the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dropout:
    """Masks come from a hash of the row's key and the element's index.

    XLA fuses the hash into the operation that uses the mask. Drawing from `jax.random` instead
    adds about a sixth to a GPT-2 step on a CPU.
    """

    key_B: jax.Array | None = None  # uint32. None turns dropout off.
    step_key: jax.Array | None = None  # The same for all the rows of a step.

    def at(self, site: int) -> "Dropout":
        """An independent stream, for a layer or a place within one."""
        if self.key_B is None:
            return self
        return Dropout(_mix(self.key_B + np.uint32((site + 1) * 0x9E3779B9 % 2**32)))

    def redrawn(self, draw: int) -> "Dropout":
        """Other masks for the same step. Draw 0 is this one."""
        keys = (self.key_B, self.step_key)
        return Dropout(*(Dropout(key).at(-1 - draw).key_B for key in keys)) if draw else self

    def of_table(self, table: jax.Array, rate: float, site: int) -> jax.Array:
        """One mask for a whole step."""
        return Dropout(self.step_key).at(site)(table[None], rate)[0]

    def __call__(self, x: jax.Array, rate: float, index: jax.Array | None = None) -> jax.Array:
        """Drops elements of `x`, whose first axis is B. Equal `index` values drop together."""
        if self.key_B is None or rate == 0:
            return x
        if index is None:
            index = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
        key = self.key_B.reshape(-1, *[1] * (x.ndim - 1))
        bits = _mix(index.astype(jnp.uint32) * np.uint32(0x9E3779B1) ^ key)
        return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)
