"""The mesh, and every rule for what goes where on it."""

import math
import re
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dream_jax.config import MeshConfig
from dream_jax.errors import UserError
from dream_jax.nn.placement import AXES, ROW_AXES
from dream_jax.nn.stacks import is_stack

Shapes = Mapping[str, tuple[int, ...]]

# The first pattern to match the end of a parameter's name gives the mesh axis of each dimension.
# Optimiser state follows its parameter. The rest is small, and is copied to every device.
# Vocabulary sizes are often odd, so tables are split by width.
RULES = {
    r"(query|key|value|gate|up)\.kernel": ("fsdp", "tensor"),
    r"(output|down)\.kernel": ("tensor", "fsdp"),
    r"\b(tokens|layer_tokens|positions|untied_output)": (None, ("fsdp", "tensor")),
    r"lora_a": ("fsdp", None),
    r"lora_b": (None, "fsdp"),
}


def parameter_spec(name: str) -> P:
    axes = next((axes for rule, axes in RULES.items() if re.search(rule + "$", name)), ())
    return P(None, *axes) if is_stack(name) else P(*axes)


def parameter_sharding(mesh: Mesh, name: str) -> NamedSharding:
    return NamedSharding(mesh, parameter_spec(name))


def row_devices(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in ROW_AXES)


def _fits(sizes: Mapping[str, int], shapes: Shapes, limit: int) -> bool:
    return limit % sizes["tensor"] == 0 and all(
        size % math.prod(sizes[axis] for axis in np.atleast_1d(axes)) == 0
        for name, shape in shapes.items()
        for size, axes in zip(shape, parameter_spec(name), strict=False)
        if axes
    )


def _fitting(count: int, shapes: Shapes, limit: int) -> list[tuple[int, int, int]]:
    divisors = [n for n in range(1, count + 1) if count % n == 0]
    return [
        (count // (fsdp * tensor), fsdp, tensor)
        for tensor in divisors
        for fsdp in divisors
        if count % (fsdp * tensor) == 0 and _fits({"fsdp": fsdp, "tensor": tensor}, shapes, limit)
    ]


def widest_mesh(shapes: Shapes, tensor_limit: int) -> MeshConfig:
    """The one that leaves each of the devices at hand the least of the weights."""
    return MeshConfig(*min(_fitting(jax.device_count(), shapes, tensor_limit), key=lambda m: m[0]))


def make_mesh(
    config: MeshConfig,
    shapes: Shapes,
    tensor_limit: int,
    devices: Sequence[jax.Device] | None = None,
) -> Mesh:
    """Uses every device. An axis of size -1 takes those that the others leave."""
    devices = devices or jax.devices()
    count = len(devices)
    asked = {axis: getattr(config, axis) for axis in AXES}
    if asked["data"] == asked["fsdp"] == -1:
        asked["data"] = 1  # Asking for all the FSDP there is overrides the default.
    rest = count // max(1, math.prod(size for size in asked.values() if size > 0))
    sizes = {axis: rest if size == -1 else size for axis, size in asked.items()}
    if math.prod(sizes.values()) != count or not _fits(sizes, shapes, tensor_limit):
        fitting = ["x".join(map(str, each)) for each in _fitting(count, shapes, tensor_limit)]
        raise UserError(
            f"The mesh {'x'.join(map(str, asked.values()))} (config.mesh.data, .fsdp and .tensor) "
            f"does not fit this model on {count} device(s). These would: {', '.join(fitting)}."
        )
    grid = mesh_utils.create_device_mesh(
        list(sizes.values()), devices, allow_split_physical_axes=True
    )
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def place(value: np.ndarray, sharding: NamedSharding, dtype: np.dtype) -> jax.Array:
    """Gives each of this host's devices its own shard of an array that every host can read."""
    return jax.make_array_from_callback(
        value.shape, sharding, lambda index: np.asarray(value[index], dtype, order="C")
    )
