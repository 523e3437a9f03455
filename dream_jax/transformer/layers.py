"""Linear maps and norms. Parameters are declared here; weights.py gives them their values."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.nn.placement import ROW_AXES, on_cpu, pin
from dream_jax.transformer.products import product
from dream_jax.transformer.traits import Architecture


def parameter(*shape: int) -> nnx.Param:
    return nnx.Param(jnp.zeros(shape))


class Linear(nnx.Module):
    """Computes in its input's precision. With a rank, it adds a low-rank (LoRA) update.

    The mesh's tensor axis divides the outputs of one that `widens`, and the inputs of any other.
    """

    def __init__(
        self, inputs: int, outputs: int, bias: bool, widens: bool, rank: int, alpha: float
    ):
        self.kernel = parameter(inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.lora_a = parameter(inputs, rank) if rank else None
        self.lora_b = parameter(rank, outputs) if rank else None
        self.lora_scale = alpha / rank if rank else 0.0
        self.axes = (None, "tensor") if widens else ("tensor", None)

    def __call__(self, x: jax.Array) -> jax.Array:
        def times(
            rows: jax.Array, matrix: nnx.Param, of_in: str | None, of_out: str | None
        ) -> jax.Array:
            # Pinned, so that the weights travel to the rows, and never the rows to the weights.
            gathered = pin(matrix[...].astype(x.dtype), of_in, of_out)
            return pin(product("NI,IO->NO", pin(rows, ROW_AXES, of_in), gathered), ROW_AXES, of_out)

        flat, (of_in, of_out) = x.reshape(-1, x.shape[-1]), self.axes
        y = times(flat, self.kernel, of_in, of_out)
        if self.lora_a is not None and self.lora_b is not None:
            low = times(flat, self.lora_a, of_in, None) * self.lora_scale
            y += times(low, self.lora_b, None, of_out)
        if self.bias is not None:
            # A CPU would sum a bfloat16 gradient one rounded addition at a time.
            wide = jnp.float32 if on_cpu() else x.dtype
            y = (y.astype(wide) + self.bias[...].astype(wide)).astype(x.dtype)
        return y.reshape(*x.shape[:-1], -1)


class Norm(nnx.Module):
    """LayerNorm or RMSNorm, always computed in float32."""

    def __init__(self, size: int, arch: Architecture):
        self.scale = parameter(size)
        self.bias = parameter(size) if arch.norm == "layer" else None
        self.epsilon, self.offset = arch.norm_epsilon, arch.norm_offset

    def standardise(self, x: jax.Array) -> jax.Array:
        """Without the gains and biases, and in float32."""
        mean, inverse = _statistics(self.bias is not None, self.epsilon, x)
        return (x - mean) * inverse

    def __call__(self, x: jax.Array) -> jax.Array:
        gain = self.offset + self.scale[...].astype(jnp.float32)
        bias = None if self.bias is None else self.bias[...].astype(jnp.float32)
        return _norm(self.epsilon, x, gain, bias)


def _statistics(centred: bool, epsilon: float, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = x.astype(jnp.float32)
    mean = x.mean(-1, keepdims=True) if centred else jnp.zeros((), jnp.float32)
    return mean, jax.lax.rsqrt(jnp.square(x - mean).mean(-1, keepdims=True) + epsilon)


def _forward(
    epsilon: float, x: jax.Array, gain: jax.Array, bias: jax.Array | None
) -> tuple[jax.Array, tuple]:
    mean, inverse = _statistics(bias is not None, epsilon, x)
    y = (x - mean) * inverse * gain
    return (y if bias is None else y + bias).astype(x.dtype), (x, mean, inverse, gain, bias)


def _backward(epsilon: float, saved: tuple, d_y: jax.Array) -> tuple:
    """JAX's own gradient stores a float32 array of the input's size, only to sum it."""
    x, mean, inverse, gain, bias = saved
    x, mean, inverse, d_y = jax.lax.optimization_barrier((x, mean, inverse, d_y))
    d_y, rows = d_y.astype(jnp.float32), tuple(range(x.ndim - 1))
    unit, d_unit = (x - mean) * inverse, d_y * gain
    along = unit * (d_unit * unit).mean(-1, keepdims=True)
    if bias is not None:
        along += d_unit.mean(-1, keepdims=True)
    d_x = (inverse * (d_unit - along)).astype(x.dtype)
    return d_x, (d_y * unit).sum(rows), None if bias is None else d_y.sum(rows)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _norm(epsilon: float, x: jax.Array, gain: jax.Array, bias: jax.Array | None) -> jax.Array:
    return _forward(epsilon, x, gain, bias)[0]


_norm.defvjp(_forward, _backward)
