"""Where each token of a row stands, and which tokens see it. This is the network's one mask."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

LEVELS = 4  # The most different ends that the tokens of one path may have.


class Spans(NamedTuple):
    """Token i sees token j exactly when first[j] <= i < end[j]. In a decoder, first[j] is j."""

    position_BT: jax.Array
    first_BT: jax.Array
    end_BT: jax.Array
    parent_BT: jax.Array  # The token before it on its path. A root is its own parent.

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
        more = Spans(jnp.zeros_like(index), index, index + 1, index)
        return jax.tree.map(lambda *pair: jnp.hstack(pair), self, more)

    def levels(self) -> jax.Array:
        """[B, T]: how many times the end changes on the way down to each token of a decoder."""
        opens_BT = (self.end_BT != jnp.take_along_axis(self.end_BT, self.parent_BT, 1)).astype(int)
        closes = jax.vmap(lambda opens, end: jax.ops.segment_sum(opens, end, len(end)))
        return (opens_BT - closes(opens_BT, self.end_BT)).cumsum(1)
