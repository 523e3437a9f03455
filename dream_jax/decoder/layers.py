"""Linear maps and norms. Parameters are declared here; weights.py gives them their values."""

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.decoder.architecture import Architecture
from dream_jax.decoder.products import product
from dream_jax.nn.placement import ROW_AXES, pin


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
            y += self.bias[...].astype(x.dtype)
        return y.reshape(*x.shape[:-1], -1)


class Norm(nnx.Module):
    """LayerNorm or RMSNorm, always computed in float32."""

    def __init__(self, size: int, arch: Architecture):
        self.scale = parameter(size)
        self.bias = parameter(size) if arch.norm == "layer" else None
        self.epsilon, self.offset = arch.norm_epsilon, arch.norm_offset

    def standardise(self, x: jax.Array) -> jax.Array:
        y = x.astype(jnp.float32)
        if self.bias is not None:
            y -= y.mean(-1, keepdims=True)
        return y * jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self.epsilon)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.standardise(x) * (self.offset + self.scale[...].astype(jnp.float32))
        return (y if self.bias is None else y + self.bias[...]).astype(x.dtype)
