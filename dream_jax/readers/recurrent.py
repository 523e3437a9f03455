"""Bidirectional GRUs and LSTMs that never read padding."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.nn.dropout import Dropout


def uniform(rngs: nnx.Rngs, limit: float, *shape: int) -> nnx.Param:
    return nnx.Param(jax.random.uniform(rngs.params(), shape, minval=-limit, maxval=limit))


class Bidirectional(nnx.Module):
    """Each parameter's first axis is the direction, and both directions share one scan."""

    def __init__(self, kind: Literal["gru", "lstm"], inputs: int, hidden: int, rngs: nnx.Rngs):
        def weights(*shape: int) -> nnx.Param:
            if kind == "gru":
                return nnx.Param(0.1 * jax.random.normal(rngs.params(), shape))
            return uniform(rngs, hidden**-0.5, *shape)

        gates = hidden * (3 if kind == "gru" else 4)
        self.kind = kind
        self.input = weights(2, inputs, gates)
        self.recurrent = weights(2, hidden, gates)
        self.bias = nnx.Param(jnp.zeros((2, gates))) if kind == "gru" else weights(2, gates)

    def __call__(
        self, x: jax.Array, segment: jax.Array, dropout: Dropout | None = None, rate: float = 0
    ) -> jax.Array:
        """[..., L, inputs] to [..., L, 2 * hidden]. The state restarts wherever `segment` changes.

        Padding has segment 0, so it is a segment of its own, and its output is zero.
        """
        L = x.shape[-2]
        segment_NL = jnp.broadcast_to(segment, x.shape[:-1]).reshape(-1, L)
        inputs, continues = [], []
        for direction, step in enumerate((1, -1)):
            seen = dropout.at(direction)(x, rate) if dropout else x
            projected = seen.reshape(-1, L, x.shape[-1]) @ self.input[direction]
            inputs.append((projected + self.bias[direction])[:, ::step].swapaxes(0, 1))
            ordered_NL = segment_NL[:, ::step]
            continues.append((ordered_NL == jnp.roll(ordered_NL, 1, axis=1)).T[..., None])
        zero = jnp.zeros((2, len(segment_NL), self.recurrent.shape[1]))
        steps = jnp.stack(inputs, axis=1), jnp.stack(continues, axis=1)
        _, states = jax.lax.scan(self._step, (zero, zero), steps)
        out_NLD = jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)
        return (out_NLD * (segment_NL > 0)[..., None]).reshape(*x.shape[:-1], -1)

    def _step(
        self, carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        projected, continues = inputs
        h, cell = (state * continues for state in carry)
        recurrent = h @ self.recurrent[...]
        if self.kind == "gru":
            (xr, xu, xc), (hr, hu, hc) = jnp.split(projected, 3, -1), jnp.split(recurrent, 3, -1)
            update = jax.nn.sigmoid(xu + hu)
            h = (1 - update) * h + update * jnp.tanh(xc + jax.nn.sigmoid(xr + hr) * hc)
        else:
            admit, keep, new, emit = jnp.split(projected + recurrent, 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
            h = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (h, cell), h
