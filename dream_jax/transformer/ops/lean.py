"""Forms that store less than JAX's own gradients do, and so gain on a CPU and a GPU alike.

Beside each, here and in the devices' files, is what the plain form would add to a training step.
A CPU's figures are measured. A GPU's are modelled by `compile`, for an H100.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from dream_jax.nn.dropout import Dropout
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.nn.remat import costly
from dream_jax.transformer.narrow import Int8
from dream_jax.transformer.ops import attention, recurrence
from dream_jax.transformer.ops.plain import Arrays, Axes, Form, Logits, Matrix, Ops, with_gradient
from dream_jax.transformer.spans import Spans


@dataclass(frozen=True)
class Lean(Ops):
    kernel: Callable | None = None  # Fused attention, for steps that drop none of its weights.
    mixed: bool = False  # A float32 linear map takes its two backward products in bfloat16.

    def widened(self, matrix: Matrix, reader: Array, axes: Axes) -> Array:
        if isinstance(matrix, Int8) or matrix.dtype.itemsize < reader.dtype.itemsize:
            return self.widened_late(matrix, jax.lax.stop_gradient(reader), axes)
        return super().widened(matrix, reader, axes)

    def widened_late(self, matrix: Matrix, reader: Array, axes: Axes) -> Array:
        """It waits for its reader. Else XLA would widen every matrix at once, and keep them all."""
        matrix, reader = jax.lax.optimization_barrier((matrix, reader))
        return super().widened(matrix, reader, axes)

    def linear(
        self, x_NI: Array, w_IO: Matrix, axes: Axes, dtype: DTypeLike | None = None
    ) -> Array:
        if not self.mixed:
            return super().linear(x_NI, w_IO, axes, dtype)
        x_NI = pin(x_NI, ROW_AXES, axes[0])
        return pin(_mixed(self, x_NI, self.widened(w_IO, x_NI, axes)), ROW_AXES, axes[1])

    def lora(
        self, x_NI: Array, kernels: Sequence[Matrix], a: Arrays, b: Arrays, axes: Axes
    ) -> list[Array]:
        """The maps share their thin products with x (GPU: 7%). The backward pass widens each
        kernel again, where JAX would keep the wide ones (CPU: 6 GiB, at 1.7B)."""
        return _lora(self, axes, x_NI, kernels, jnp.concatenate(a, axis=1), b)

    def activate(self, name: str, x: Array, up: Array | None = None) -> Array:
        """The backward pass works it out again, and keeps none of its parts (GPU: 4%).

        XLA sees that for itself under a gate, where insisting would cost a scan two copies (3%).
        """
        activate = functools.partial(super().activate, name)
        return jax.checkpoint(activate, prevent_cse=up is None)(x, up)

    def attention(
        self, form: Form, q: Array, k: Array, v: Array, spans: Spans, dropout: Dropout
    ) -> Array:
        if self.kernel and (dropout.key_B is None or not form.dropout_rate):
            return attention.fused(self.kernel, form, q, k, v, spans)
        return attention.in_blocks(self, form, q, k, v, spans, dropout)

    def delta_rule(self, *inputs: Any) -> Array:
        """The backward pass makes the blocks' states again, which are most of what it reads."""
        return jax.checkpoint(recurrence.in_blocks)(*inputs)

    def log_probs(self, kind: Logits, hidden_ND: Array, token_N: Array, table_VD: Array) -> Array:
        """Keeps the logits, and no other array of their size (GPU: 17%, and 3 GiB)."""
        if kind.cap:
            return super().log_probs(kind, hidden_ND, token_N, table_VD)
        return _log_probs(self, kind.dtype, hidden_ND, token_N, table_VD)

    def totals(self, logits_NV: Array, token_N: Array) -> tuple[Array, Array]:
        """Each row's log-sum-exp, and its token's logit."""
        chosen_N1 = jnp.take_along_axis(logits_NV, token_N[:, None], axis=1)
        return jax.nn.logsumexp(logits_NV, axis=1), chosen_N1[:, 0]


def _mixed_forward(ops: Lean, x_NI: Array, w_IO: Array) -> tuple:
    narrow = x_NI.astype(jnp.bfloat16), w_IO.astype(jnp.bfloat16)
    return jnp.matmul(x_NI, w_IO, precision="high"), narrow


def _mixed_backward(ops: Lean, saved: tuple, d_NO: Array) -> tuple:
    x_NI, w_IO = saved
    d_NO = d_NO.astype(jnp.bfloat16)
    d_x_NI = ops.product("NO,IO->NI", d_NO, w_IO, jnp.float32)
    return d_x_NI, ops.product("NI,NO->IO", x_NI, d_NO, jnp.float32)


def _lora_forward(
    ops: Lean, axes: Axes, x_NI: Array, kernels: Sequence[Matrix], a_IR: Array, b: Arrays
) -> tuple:
    """`a_IR` has every map's first factor, side by side."""
    lows = jnp.split(costly(ops.linear(x_NI, a_IR, (axes[0], None))), len(kernels), axis=1)
    outputs = [
        ops.linear(x_NI, w_IO, axes) + ops.linear(low_NR, b_RO, (None, axes[1]))
        for w_IO, low_NR, b_RO in zip(kernels, lows, b, strict=True)
    ]
    return outputs, (x_NI, kernels, a_IR, b, lows)


def _lora_backward(ops: Lean, axes: Axes, saved: tuple, d_outputs: Arrays) -> tuple:
    x_NI, kernels, a_IR, b, lows = saved

    def back(d_NO: Array, w_IO: Matrix, axes: Axes) -> Array:
        d_NO = pin(d_NO, ROW_AXES, axes[1])
        d_NI = ops.product("NO,IO->NI", d_NO, ops.widened(w_IO, d_NO, axes))
        return pin(d_NI, ROW_AXES, axes[0])

    d_lows, d_b = [], []
    for d_NO, low_NR, b_RO in zip(d_outputs, lows, b, strict=True):
        d_lows.append(back(d_NO, b_RO, (None, axes[1])))
        d_b.append(ops.product("NR,NO->RO", low_NR, d_NO, jnp.float32))
    d_low_NR = jnp.concatenate(d_lows, axis=1)
    d_x_NI = back(d_low_NR, a_IR, (axes[0], None))
    for d_NO, w_IO in zip(d_outputs, kernels, strict=True):
        d_x_NI = back(d_NO, w_IO, axes) + d_x_NI  # In this order cuBLAS adds as it multiplies.
    return d_x_NI, None, ops.product("NI,NR->IR", x_NI, d_low_NR, jnp.float32), d_b


def _log_probs_forward(
    ops: Lean, dtype: DTypeLike, hidden_ND: Array, token_N: Array, table_VD: Array
) -> tuple:
    # Else XLA may take the totals before the rounding, and the probabilities would not sum to 1.
    logits_NV = jax.lax.optimization_barrier(ops.product("ND,VD->NV", hidden_ND, table_VD, dtype))
    total_N, chosen_N = ops.totals(logits_NV.astype(jnp.float32), token_N)
    return chosen_N - total_N, (hidden_ND, token_N, table_VD, logits_NV, total_N)


def _log_probs_backward(ops: Lean, dtype: DTypeLike, saved: tuple, d_N: Array) -> tuple:
    hidden_ND, token_N, table_VD, logits_NV, total_N = saved
    # Else XLA would share the forward pass's float32 logits with this one, and so store them.
    logits_NV, d_N = jax.lax.optimization_barrier((logits_NV, d_N))
    probability_NV = jnp.exp(logits_NV.astype(jnp.float32) - total_N[:, None])
    is_token_NV = token_N[:, None] == jnp.arange(len(table_VD))
    d_NV = (d_N[:, None] * (is_token_NV - probability_NV)).astype(table_VD.dtype)
    return ops.product("NV,VD->ND", d_NV, table_VD), None, ops.product("NV,ND->VD", d_NV, hidden_ND)


_mixed = with_gradient(_mixed_forward, _mixed_backward, static=1)
_lora = with_gradient(_lora_forward, _lora_backward, static=2)
_log_probs = with_gradient(_log_probs_forward, _log_probs_backward, static=2)
