"""Recomputes a layer in the backward pass, instead of keeping its activations."""

from collections.abc import Callable
from typing import Any

import jax

Layer = Callable[[jax.Array, Any], jax.Array]


def recomputed(apply: Layer) -> Layer:
    """`jax.checkpoint` for unrolled layers, whose output has their input's shape.

    XLA's CPU backend ignores that one's barrier. It recomputes every layer before the backward
    pass begins, and so saves no memory. Here each layer's input waits for its output's gradient.
    """

    def forward(x: jax.Array, weights: Any) -> tuple[jax.Array, tuple]:
        return apply(x, weights), (x, weights)

    def backward(kept: tuple, gradient: jax.Array) -> tuple:
        x, weights = kept
        # XLA cannot drop the product, which might be NaN. The barrier stops an accelerator from
        # keeping the weights that it gathered for the forward pass.
        x, weights = jax.lax.optimization_barrier((x + 0 * gradient, weights))
        return jax.vjp(apply, x, weights)[1](gradient)

    layer = jax.custom_vjp(apply)
    layer.defvjp(forward, backward)
    return layer
