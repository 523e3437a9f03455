"""The two modules that hold a block's parameters: linear maps and norms."""

from collections.abc import Sequence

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
    def __init__(
        self, inputs: int, outputs: int, bias: bool, axes: Axes, ops: Ops, adapter: Adapter | None
    ):
        self.kernel = parameter(inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.axes, self.ops, self.adapter = axes, ops, adapter
        shapes = adapter.shapes(inputs, outputs) if adapter else {}
        self.adapted = tuple(shapes)
        for name, shape in shapes.items():
            setattr(self, f"lora_{name}", parameter(*shape))

    def __call__(self, x: jax.Array) -> jax.Array:
        return project(x, self)[0]

    def as_map(self) -> Map:
        params = {name: getattr(self, f"lora_{name}")[...] for name in self.adapted}
        return Map(self.kernel.get_value(), params, self.axes, self.ops)


def project(x: jax.Array, *layers: Linear) -> Sequence[jax.Array]:
    """Each layer's output, in x's type. An adapter gets them together, to share passes over x."""
    x_NI, ops, axes = x.reshape(-1, x.shape[-1]), layers[0].ops, layers[0].axes
    maps = [each.as_map() for each in layers]
    biases = [None if each.bias is None else each.bias[...] for each in layers]
    if adapter := layers[0].adapter:
        pairs = zip(adapter.apply(x_NI, maps), biases, strict=True)
        outputs = [y if bias is None else (y + bias).astype(x.dtype) for y, bias in pairs]
    else:
        outputs = [
            ops.linear(x_NI, w, axes) if bias is None else ops.affine(x_NI, w, bias, axes)
            for (w, *_), bias in zip(maps, biases, strict=True)
        ]
    return [costly(y_NO).reshape(*x.shape[:-1], -1) for y_NO in outputs]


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
