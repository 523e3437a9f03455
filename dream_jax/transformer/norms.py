"""LayerNorm and RMSNorm, always computed in float32."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from dream_jax.nn.parameters import parameter
from dream_jax.transformer.traits import Architecture


class _Rule(NamedTuple):
    epsilon: float
    centred: bool


class Norm(nnx.Module):
    def __init__(self, size: int, arch: Architecture):
        self.scale = parameter(size)
        self.bias = parameter(size) if arch.norm == "layer" else None
        self.rule, self.offset = _Rule(arch.norm_epsilon, arch.norm != "rms"), arch.norm_offset

    def in_two_steps(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The output, and what it was before the gains and biases."""
        zeros = None if self.bias is None else jnp.zeros(self.bias.shape)
        plain = _norm(self.rule, jnp.float32, x, jnp.ones(self.scale.shape), zeros)
        y = plain * (self.offset + self.scale[...])
        return y if self.bias is None else y + self.bias[...], plain

    def __call__(self, x: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        gain = self.offset + self.scale[...]
        bias = None if self.bias is None else self.bias[...]
        return _norm(self.rule, dtype, x.astype(jnp.float32), gain, bias)


def _statistics(rule: _Rule, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = x.mean(-1, keepdims=True) if rule.centred else jnp.zeros((), jnp.float32)
    variance = jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean)  # In one pass over x.
    return mean, jax.lax.rsqrt(jnp.maximum(variance, 0) + rule.epsilon)


def _forward(
    rule: _Rule, dtype: DTypeLike, x: jax.Array, gain: jax.Array, bias: jax.Array | None
) -> tuple[jax.Array, tuple]:
    mean, inverse = _statistics(rule, x)
    y = (x - mean) * inverse * gain
    # The input's rounding reaches only the small terms of the gradient.
    kept = jax.lax.optimization_barrier(x.astype(dtype))
    return (y if bias is None else y + bias).astype(dtype), (kept, mean, inverse, gain, bias)


def _backward(rule: _Rule, dtype: DTypeLike, saved: tuple, d_y: jax.Array) -> tuple:
    """JAX's own gradient stores a float32 array of the input's size, only to sum it."""
    x, mean, inverse, gain, bias = saved
    x, mean, inverse = jax.lax.optimization_barrier((x, mean, inverse))
    d_y, rows = d_y.astype(jnp.float32), tuple(range(x.ndim - 1))
    unit, d_unit = (x - mean) * inverse, d_y * gain
    along = unit * (d_unit * unit).mean(-1, keepdims=True)
    if rule.centred:
        along += d_unit.mean(-1, keepdims=True)
    d_x = inverse * (d_unit - along)
    return d_x, (d_y * unit).sum(rows), None if bias is None else d_y.sum(rows)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _norm(
    rule: _Rule, dtype: DTypeLike, x: jax.Array, gain: jax.Array, bias: jax.Array | None
) -> jax.Array:
    return _forward(rule, dtype, x, gain, bias)[0]


_norm.defvjp(_forward, _backward)
