"""An NNX module as a flat dict of arrays, which is how training and checkpoints see a model.

Dotted names keep checkpoints independent of Flax's own tree types, and plain `jax.jit` over a
dict spares each step NNX's walk through the object graph.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax.numpy as jnp
from flax import nnx

from dream_jax.nn.learner import Params

Module = TypeVar("Module", bound=nnx.Module)


def parameter(*shape: int) -> nnx.Param:
    """Only declared. A learner's `initial_values` gives it a value."""
    return nnx.Param(jnp.zeros(shape))


def flat_parameters(module: nnx.Module) -> dict[str, Any]:
    state = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return {".".join(map(str, path)): variable.get_value() for path, variable in state}


class Blueprint(Generic[Module]):
    """A module's structure and shapes, worked out without allocating it."""

    def __init__(self, build: Callable[[], Module]):
        module = nnx.eval_shape(build)
        self._graph, state = nnx.split(module)
        self._state = nnx.to_flat_state(state)
        self.shapes = {name: value.shape for name, value in flat_parameters(module).items()}

    def bind(self, params: Params) -> Module:
        state = [(path, nnx.Param(params[".".join(map(str, path))])) for path, _ in self._state]
        return nnx.merge(self._graph, nnx.from_flat_state(state))
