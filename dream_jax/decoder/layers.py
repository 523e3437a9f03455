"""Linear maps and norms. Parameters are declared here; weights.py gives them their values."""

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.decoder.architecture import Architecture
from dream_jax.decoder.products import product


def parameter(*shape: int) -> nnx.Param:
    return nnx.Param(jnp.zeros(shape))


class Linear(nnx.Module):
    """Computes in its input's precision. With a rank, it adds a low-rank (LoRA) update."""

    def __init__(self, inputs: int, outputs: int, bias: bool, rank: int, alpha: float):
        self.kernel = parameter(inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.lora_a = parameter(inputs, rank) if rank else None
        self.lora_b = parameter(rank, outputs) if rank else None
        self.lora_scale = alpha / rank if rank else 0.0

    def __call__(self, x: jax.Array) -> jax.Array:
        def times(rows: jax.Array, matrix: nnx.Param) -> jax.Array:
            return product("NI,IO->NO", rows, matrix[...].astype(x.dtype))

        flat = x.reshape(-1, x.shape[-1])
        y = times(flat, self.kernel)
        if self.lora_a is not None and self.lora_b is not None:
            y += times(times(flat, self.lora_a) * self.lora_scale, self.lora_b)
        if self.bias is not None:
            y += self.bias[...].astype(x.dtype)
        return y.reshape(*x.shape[:-1], -1)


class Norm(nnx.Module):
    """LayerNorm for the GPTs and RMSNorm for the rest, always computed in float32."""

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
