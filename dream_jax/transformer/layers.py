"""The two modules that hold a block's parameters: linear maps and norms."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from dream_jax.nn.parameters import parameter
from dream_jax.nn.remat import costly
from dream_jax.transformer.adapters import Adapter, Map
from dream_jax.transformer.ops.plain import Axes, Ops, Rule
from dream_jax.transformer.traits import Architecture

WIDENS: Axes = (None, "tensor")  # The mesh's tensor axis divides such a map's outputs.
NARROWS: Axes = ("tensor", None)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool, axes: Axes, ops: Ops):
        self.kernel = parameter(inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.axes, self.ops = axes, ops
        self.adapter: Adapter | None = None

    def adapt(self, adapter: Adapter, name: str) -> None:
        shapes = adapter.shapes(name, *self.kernel.shape)
        self.adapter, self.adapted = adapter if shapes else None, tuple(shapes)
        for leaf, shape in shapes.items():
            setattr(self, f"lora_{leaf}", parameter(*shape))

    def as_map(self) -> Map:
        params = {leaf: getattr(self, f"lora_{leaf}")[...] for leaf in self.adapted}
        return Map(self.kernel.get_value(), params, self.axes, self.ops)

    def __call__(self, x: jax.Array) -> jax.Array:
        return project(x, self)[0]


def project(x: jax.Array, *layers: Linear) -> list[jax.Array]:
    """Each layer's output, in x's type. An adapter gets them together, to share passes over x."""
    x_NI, outputs = x.reshape(-1, x.shape[-1]), []
    maps = [each.as_map() for each in layers if each.adapter]
    adapter = next((each.adapter for each in layers if each.adapter), None)
    adapted = iter(adapter.apply(x_NI, maps) if adapter else ())
    for each in layers:
        if each.adapter:
            y_NO = next(adapted) if each.bias is None else next(adapted) + each.bias[...]
        elif each.bias is None:
            y_NO = each.ops.linear(x_NI, each.kernel.get_value(), each.axes)
        else:
            y_NO = each.ops.affine(x_NI, each.kernel.get_value(), each.bias[...], each.axes)
        outputs.append(costly(y_NO.astype(x.dtype)).reshape(*x.shape[:-1], -1))
    return outputs


class Norm(nnx.Module):
    """LayerNorm or RMSNorm, always computed in float32."""

    def __init__(self, size: int, arch: Architecture, ops: Ops):
        self.scale = parameter(size)
        self.bias = parameter(size) if arch.norm == "layer" else None
        self.rule = Rule(arch.norm_epsilon, centred=arch.norm != "rms")
        self.offset, self.ops = arch.norm_offset, ops

    def __call__(self, x: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        gain = self.offset + self.scale[...]
        bias = None if self.bias is None else self.bias[...]
        return self.ops.norm(self.rule, dtype, x.astype(jnp.float32), gain, bias)

    def in_two_steps(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The output, and what it was before the gains and biases."""
        plain = self.ops.norm(self.rule, jnp.float32, x, jnp.ones(self.scale.shape), None)
        y = plain * (self.offset + self.scale[...])
        return y if self.bias is None else y + self.bias[...], plain
