"""What a layer keeps for its backward pass, and what it works out again."""

from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

Layer = Callable[[Any, Any], Any]  # From a tuple that begins with x, and weights, to another.

_is_marked = jax.checkpoint_policies.save_only_these_names("costly")


def costly(x: jax.Array) -> jax.Array:
    """Marks an array that is cheaper to keep than to make again."""
    return checkpoint_name(x, "costly")


def _is_costly(primitive: Any, *inputs: Any, **settings: Any) -> bool:
    is_kernel = primitive.name.startswith(("dot_product_attention", "pallas_call"))
    return is_kernel or _is_marked(primitive, *inputs, **settings)


def in_a_scan(apply: Layer, recompute: bool) -> Layer:
    """A scan copies whatever a layer keeps, so it keeps only what is costly (GPU: 10%, 6 GiB)."""
    return jax.checkpoint(apply, prevent_cse=False, policy=None if recompute else _is_costly)


def recomputed(apply: Layer) -> Layer:
    """`jax.checkpoint` for unrolled layers, whose output has their input's shape.

    XLA's CPU backend ignores that one's barrier. It recomputes every layer before the backward
    pass begins, and so saves no memory. Here each layer's input waits for its output's gradient.
    """

    def forward(stream: Any, weights: Any) -> tuple:
        return apply(stream, weights), (stream, weights)

    def backward(kept: tuple, gradient: Any) -> tuple:
        (x, *others), structure = jax.tree.flatten(kept)
        # XLA cannot drop the product, which might be NaN. The barrier stops an accelerator from
        # keeping the weights that it gathered for the forward pass.
        inputs = jax.lax.optimization_barrier([x + 0 * gradient[0], *others])
        return jax.vjp(apply, *jax.tree.unflatten(structure, inputs))[1](gradient)

    layer = jax.custom_vjp(apply)
    layer.defvjp(forward, backward)
    return layer
