"""Matrix products that use a CPU's bfloat16 instructions, where it has them.

XLA picks those only for two bfloat16 operands and a float32 result, summed along the first one's
last axis. JAX's own gradients have a float32 operand, and a weight's is summed along the first
axis. Either would halve the speed.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from dream_jax.nn.placement import on_cpu

_STRIP = 32  # Rows that are transposed together, and so fill a cache line.


def product(axes: str, a: jax.Array, b: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    """`jnp.einsum` of two operands of one type. `dtype` is the result's, and by default theirs."""
    if a.dtype != jnp.bfloat16 or not on_cpu():
        return jnp.einsum(axes, a, b, preferred_element_type=dtype)
    of_a, of_b, of_result = axes.replace("->", ",").split(",")
    if of_a[-2] == of_b[-2] and of_a[-2] not in of_result and a.shape[-2] % _STRIP == 0:
        if 4 * b.shape[-1] <= min(a.shape[-2:]):  # A thin operand is cheaper to transpose.
            # The two negations cancel, and keep XLA from swapping the operands back.
            turned = product(f"{of_b},{of_a}->{_turned(of_result)}", -b, a, jnp.float32)
            return (-turned).mT.astype(dtype or a.dtype)
        axes, a = f"{_turned(of_a)},{of_b}->{of_result}", _transposed(a)
    return _widening_product(axes, a, b).astype(dtype or a.dtype)


def _turned(axes: str) -> str:
    return axes[:-2] + axes[-1] + axes[-2]


def _transposed(a: jax.Array) -> jax.Array:
    """XLA would fold `a.mT` back into the product. The negations keep it from merging the moves."""
    strips = -a.reshape(*a.shape[:-2], -1, _STRIP, a.shape[-1]).mT
    return -strips.swapaxes(-3, -2).reshape(a.mT.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _widening_product(axes: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32)


def _backward(axes: str, pair: Sequence, g: jax.Array, dtype: DTypeLike | None = None) -> tuple:
    (a, b), (of_a, of_b, of_g) = pair, axes.replace("->", ",").split(",")
    g = g.astype(a.dtype)
    d_a = product(f"{of_g},{of_b}->{of_a}", g, b, dtype)
    return d_a, product(f"{of_a},{of_g}->{of_b}", a, g, dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def narrow_backward(axes: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """A product of float32 operands, whose two backward products are in bfloat16."""
    return jnp.einsum(axes, a, b, precision="high")


narrow_backward.defvjp(
    lambda axes, *pair: (narrow_backward(axes, *pair), [x.astype(jnp.bfloat16) for x in pair]),
    functools.partial(_backward, dtype=jnp.float32),
)
_widening_product.defvjp(lambda axes, a, b: (_widening_product(axes, a, b), (a, b)), _backward)
