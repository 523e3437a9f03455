"""Matrix products that use a CPU's bfloat16 instructions, where it has them.

XLA picks those only for two bfloat16 operands and a float32 result. JAX's own gradient of such a
product has a float32 operand, and so would run at half the speed.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from dream_jax.nn.placement import on_cpu


def product(axes: str, a: jax.Array, b: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    """`jnp.einsum` of two operands of one type. `dtype` is the result's, and by default theirs."""
    if a.dtype == jnp.bfloat16 and on_cpu():
        return _widening_product(axes, a, b).astype(dtype or a.dtype)
    return jnp.einsum(axes, a, b, preferred_element_type=dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _widening_product(axes: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32)


def _backward(axes: str, operands: tuple[jax.Array, ...], g: jax.Array) -> tuple[jax.Array, ...]:
    (a, b), (of_a, of_b, of_g) = operands, axes.replace("->", ",").split(",")
    g = g.astype(a.dtype)
    return product(f"{of_g},{of_b}->{of_a}", g, b), product(f"{of_a},{of_g}->{of_b}", a, g)


_widening_product.defvjp(lambda axes, a, b: (_widening_product(axes, a, b), (a, b)), _backward)
