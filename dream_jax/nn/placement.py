"""Says where a model's activations lie on the mesh that its step is being compiled for.

The engine puts that mesh in context. With none, each of these does nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec as P

AXES = ("data", "fsdp", "tensor")
ROW_AXES = ("data", "fsdp")  # A batch's rows are divided among these.


def axis_size(axis: str) -> int:
    return jax.sharding.get_abstract_mesh().shape.get(axis, 1)


def pin(x: jax.Array, *axes: Any) -> jax.Array:
    """Divides each of the array's axes, and its gradient's, among the named axes of the mesh."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return x
    return jax.lax.with_sharding_constraint(x, P(*axes))


def on_each_device(function: Callable[..., jax.Array], inputs: Any, output: P) -> Callable:
    """Gives `function` one device's share, so that the compiler cannot move what it makes."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return function
    return jax.shard_map(function, in_specs=inputs, out_specs=output, check_vma=False)
