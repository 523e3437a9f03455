"""Where each token of a row stands, and which tokens see it. This is the network's one mask."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Spans(NamedTuple):
    """Token i sees token j exactly when first[j] <= i < end[j]. In a decoder, first[j] is j."""

    position_BT: jax.Array
    first_BT: jax.Array
    end_BT: jax.Array

    def mask(self, window: int = 0) -> jax.Array:
        """[B, T, S]. A window counts positions, not places in the row."""
        index_T1 = jnp.arange(self.end_BT.shape[1])[:, None]
        mask_BTS = (self.first_BT[:, None] <= index_T1) & (index_T1 < self.end_BT[:, None])
        if window:
            mask_BTS &= abs(self.position_BT[:, :, None] - self.position_BT[:, None]) < window
        return mask_BTS

    def padded(self, extra: int) -> "Spans":
        """With more tokens at the end of each row, which see only themselves."""
        B, T = self.end_BT.shape
        index = jnp.broadcast_to(jnp.arange(T, T + extra), (B, extra))
        return jax.tree.map(lambda *pair: jnp.hstack(pair), self, Spans(index, index, index + 1))
