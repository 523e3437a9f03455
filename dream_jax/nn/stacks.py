"""Layers that are alike can keep each parameter in one stack, and so be compiled once.

A stack's name has a slice where a layer's has its number: `blocks.0:28:1.mlp.up.kernel`. Only the
compiled steps see stacks. Checkpoints, exports and plug-ins get each layer's own name.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

_SLICE = re.compile(r"(?<=blocks\.)(\d+):(\d+):(\d+)(?=\.)")


def slice_name(layers: range) -> str:
    return str(layers[0]) if len(layers) == 1 else f"{layers.start}:{layers.stop}:{layers.step}"


def members(name: str) -> list[str]:
    """The names of a stack's layers. Any other parameter is its own only member."""
    if not (found := _SLICE.search(name)):
        return [name]
    return [_SLICE.sub(str(layer), name) for layer in range(*map(int, found.groups()))]


def is_stack(name: str) -> bool:
    return bool(_SLICE.search(name))


def repeats(kinds: Sequence[Any], layers: range) -> Iterator[tuple[range, ...]]:
    """Cuts the layers into patterns that repeat. Each has the layers of each of its places."""
    start = layers.start
    while start < layers.stop:
        period, times = 1, 1
        for size in range(1, (layers.stop - start) // 2 + 1):
            pattern, count = kinds[start : start + size], 1
            for at in range(start + size, layers.stop - size + 1, size):
                if kinds[at : at + size] != pattern:
                    break
                count += 1
            if size * (count - 1) > period * (times - 1):  # The layers that need no compiling.
                period, times = size, count
        stop = start + period * times
        yield tuple(range(start + place, stop, period) for place in range(period))
        start = stop


def by_layer(values: Mapping[str, Any]) -> dict[str, Any]:
    """Takes each stack apart. The values are arrays, their abstract forms, or trees of either."""
    found = {}
    for name, value in values.items():
        if not is_stack(name):
            found[name] = value
            continue
        leaves, structure = jax.tree.flatten(value)
        layers = zip(*map(_layers_of, leaves), strict=True)
        for member, layer in zip(members(name), layers, strict=True):
            found[member] = jax.tree.unflatten(structure, layer)
    return found


def _layers_of(stack: Any) -> Sequence[Any]:
    if not isinstance(stack, jax.ShapeDtypeStruct):
        return jnp.unstack(stack)
    sharding: Any = stack.sharding
    sharding = sharding.update(spec=PartitionSpec(*sharding.spec[1:]))
    return [stack.update(shape=stack.shape[1:], sharding=sharding)] * stack.shape[0]


def stacked(values: MutableMapping[str, Any], like: Mapping[str, Any]) -> dict[str, Any]:
    """The names and shardings of `like`, from layers that it takes out of `values`.

    So each layer is freed as soon as it has been copied, and the model is never held twice.
    """

    def stack(abstract: Any, *layers: jax.Array) -> jax.Array:
        return jax.jit(jnp.stack, out_shardings=abstract.sharding)(layers).block_until_ready()

    return {
        name: jax.tree.map(stack, abstract, *map(values.pop, members(name)))
        if is_stack(name)
        else values.pop(name)
        for name, abstract in like.items()
    }


def joined(values: Mapping[str, jax.Array], names: Iterable[str]) -> dict[str, jax.Array]:
    """Undoes `by_layer`, inside a step."""
    return {
        name: jnp.stack([values[each] for each in members(name)])
        if is_stack(name)
        else values[name]
        for name in names
    }
