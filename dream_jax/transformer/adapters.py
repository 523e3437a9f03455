"""The table of adapters: what is trained on a frozen linear map, and what the two then compute."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.config import Config
from dream_jax.errors import unknown_name
from dream_jax.transformer.ops.plain import Axes, Matrix, Ops
from dream_jax.transformer.weights import random_value


class Map(NamedTuple):
    """One frozen linear map, as its adapter sees it."""

    kernel: Matrix  # As it is held, which may be bfloat16 or int8.
    params: Mapping[str, jax.Array]  # The adapter's own. A checkpoint calls each `lora_NAME`.
    axes: Axes
    ops: Ops

    def matrix(self) -> jax.Array:
        """The kernel in float32."""
        return Ops().widened(self.kernel, jnp.zeros(()), self.axes)


class Adapter(NamedTuple):
    # From a map's name, such as `mlp.up`, and its inputs and outputs. With none it is left alone.
    shapes: Callable[[str, int, int], Mapping[str, tuple[int, ...]]]
    start: Callable[[str, tuple[int, ...], int], np.ndarray]  # From a full name, shape and seed.
    # From x_NI and the maps that read it to each one's output, before any bias.
    apply: Callable[[jax.Array, Sequence[Map]], Sequence[jax.Array]]
    # From the kernel and the adapter's parameters to one matrix that does the same, for export.
    merged: Callable[[np.ndarray, Mapping[str, np.ndarray]], np.ndarray] | None = None


def lora(config: Config) -> Adapter:
    rank, scale = config.model.lora_rank, config.model.lora_alpha / config.model.lora_rank

    def apply(x_NI: jax.Array, maps: Sequence[Map]) -> Sequence[jax.Array]:
        kernels = [each.kernel for each in maps]
        a = [each.params["a"] for each in maps]
        b = [each.params["b"] * scale for each in maps]
        return maps[0].ops.lora(x_NI, kernels, a, b, maps[0].axes)

    return Adapter(
        shapes=lambda name, inputs, outputs: {"a": (inputs, rank), "b": (rank, outputs)},
        start=random_value,
        apply=apply,
        merged=lambda kernel_IO, params: kernel_IO + scale * (params["a"] @ params["b"]),
    )


def adapter_of(config: Config) -> Adapter | None:
    table = {"lora": lora} | config.added("adapters")
    if config.model.adapter not in table:
        raise unknown_name("model.adapter", config.model.adapter, table)
    return table[config.model.adapter](config) if config.model.lora_rank else None
