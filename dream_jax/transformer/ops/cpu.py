"""What is faster, or smaller, on a CPU."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from dream_jax.transformer.ops.lean import Lean
from dream_jax.transformer.ops.plain import Axes, Matrix, with_gradient

_STRIP = 32  # Rows that are transposed together, and so fill a cache line.


class Cpu(Lean):
    sparse_chunks = 16  # Here a chunk's time goes on its arithmetic, and not on reading the table.

    def widened_late(self, matrix: Matrix, reader: Array, axes: Axes) -> Array:
        """A CPU ignores the barrier. It cannot drop this product, which might be NaN."""
        return super().widened_late(matrix, reader, axes) + 0 * reader[0].max()

    def product(self, axes: str, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
        """Uses the bfloat16 instructions, which take 30% off a step where there are any.

        XLA picks those only for two bfloat16 operands and a float32 result, summed along the first
        one's last axis. JAX's own gradients have a float32 operand, and a weight's is summed along
        the first axis.
        """
        if a.dtype != jnp.bfloat16:
            return super().product(axes, a, b, dtype)
        of_a, of_b, of_result = axes.replace("->", ",").split(",")
        if of_a[-2] == of_b[-2] and of_a[-2] not in of_result and a.shape[-2] % _STRIP == 0:
            if 4 * b.shape[-1] <= min(a.shape[-2:]):  # A thin operand is cheaper to transpose.
                # The two negations cancel, and keep XLA from swapping the operands back.
                turned = self.product(f"{of_b},{of_a}->{_turned(of_result)}", -b, a, jnp.float32)
                return (-turned).mT.astype(dtype or a.dtype)
            axes, a = f"{_turned(of_a)},{of_b}->{of_result}", _transposed(a)
        return _product(self, axes, a, b).astype(dtype or a.dtype)


def _turned(axes: str) -> str:
    return axes[:-2] + axes[-1] + axes[-2]


def _transposed(a: Array) -> Array:
    """XLA would fold `a.mT` back into the product. The negations keep it from merging the moves."""
    strips = -a.reshape(*a.shape[:-2], -1, _STRIP, a.shape[-1]).mT
    return -strips.swapaxes(-3, -2).reshape(a.mT.shape)


def _forward(ops: Cpu, axes: str, a: Array, b: Array) -> tuple:
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32), (a, b)


def _backward(ops: Cpu, axes: str, saved: tuple, d: Array) -> tuple:
    a, b = saved
    of_a, of_b, of_d = axes.replace("->", ",").split(",")
    d = d.astype(a.dtype)
    return ops.product(f"{of_d},{of_b}->{of_a}", d, b), ops.product(f"{of_a},{of_d}->{of_b}", a, d)


_product = with_gradient(_forward, _backward, static=2)
