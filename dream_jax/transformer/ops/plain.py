"""Each operation as it is written on paper, and differentiated by JAX.

This is the reference that the fast forms are tested against, and what an unknown device gets.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from dream_jax.nn.dropout import Dropout
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.transformer.narrow import Int8
from dream_jax.transformer.spans import Spans

Arrays = Sequence[Array]
Axes = tuple[str | None, str | None]  # The mesh axes that divide a matrix's inputs and outputs.
Matrix = Array | Int8

HIDDEN = -1e30  # The logit of whatever must get no probability.
ACTIVATIONS: dict[str, Callable] = {
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}


class Form(NamedTuple):
    """How one layer attends."""

    scale: float
    causal: bool  # The spans hide every later key, so a kernel need not look at them.
    window: int = 0
    dropout_rate: float = 0


class Rule(NamedTuple):
    """How a norm measures its input."""

    epsilon: float
    centred: bool


class Logits(NamedTuple):
    dtype: DTypeLike  # In which they are kept.
    cap: float = 0


def decays(log_kept_T: Array, mask_TS: Array) -> tuple[Array, Array]:
    """The sum down each token's path, and the share that is kept from each ancestor to it."""
    total_T = jnp.where(mask_TS, log_kept_T[..., None, :], 0).sum(-1)
    return total_T, jnp.exp(jnp.where(mask_TS, total_T[..., None] - total_T[..., None, :], HIDDEN))


@dataclass(frozen=True)
class Ops:
    """A device's class overrides those that it can do faster."""

    query_blocks = 4  # In which attention may take a causal row.
    sparse_chunks = 4  # Into which a batch is cut, when few of its tokens need a log-probability.

    def product(self, axes: str, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
        """Of two operands of one type. `dtype` is the result's, and by default theirs."""
        return jnp.einsum(axes, a, b, preferred_element_type=dtype)

    def widened(self, matrix: Matrix, reader: Array, axes: Axes) -> Array:
        """The matrix in the type of the array that it will multiply. It travels while narrow."""
        if isinstance(matrix, Int8):
            matrix = matrix._replace(steps_IO=pin(matrix.steps_IO, *axes)).value()
        elif matrix.dtype.itemsize > reader.dtype.itemsize:
            matrix = matrix.astype(reader.dtype)
        return pin(matrix, *axes).astype(reader.dtype)

    def linear(
        self, x_NI: Array, w_IO: Matrix, axes: Axes, dtype: DTypeLike | None = None
    ) -> Array:
        """xW. It is pinned so that weights travel to the rows, and never rows to the weights."""
        x_NI = pin(x_NI, ROW_AXES, axes[0])
        y_NO = self.product("NI,IO->NO", x_NI, self.widened(w_IO, x_NI, axes), dtype)
        return pin(y_NO, ROW_AXES, axes[1])

    def affine(self, x_NI: Array, w_IO: Matrix, bias_O: Array, axes: Axes) -> Array:
        """xW + b, rounded once."""
        return (self.linear(x_NI, w_IO, axes, jnp.float32) + bias_O).astype(x_NI.dtype)

    def lora(
        self, x_NI: Array, kernels: Sequence[Matrix], a: Arrays, b: Arrays, axes: Axes
    ) -> list[Array]:
        """xW + (xA)B, for each of the maps that read x. W is frozen."""
        into, out_of = (axes[0], None), (None, axes[1])
        return [
            self.linear(x_NI, w_IO, axes) + self.linear(self.linear(x_NI, a_IR, into), b_RO, out_of)
            for w_IO, a_IR, b_RO in zip(kernels, a, b, strict=True)
        ]

    def norm(
        self, rule: Rule, dtype: DTypeLike, x: Array, gain: Array, bias: Array | None
    ) -> Array:
        """LayerNorm or RMSNorm of a float32 array, rounded to `dtype`."""
        if rule.centred:
            x -= x.mean(-1, keepdims=True)
        y = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + rule.epsilon) * gain
        return (y if bias is None else y + bias).astype(dtype)

    def activate(self, name: str, x: Array, up: Array | None = None) -> Array:
        """f(x), or f(x) as a gate on `up`."""
        y = ACTIVATIONS[name](x.astype(jnp.float32))
        return (y if up is None else y * up).astype(x.dtype)

    def attention(
        self,
        form: Form,
        q_BTHK: Array,
        k_BSGK: Array,
        v_BSGK: Array,
        spans: Spans,
        dropout: Dropout,
    ) -> Array:
        """softmax(qk) v over the keys that each token sees. C query heads share each key's head."""
        q_BTGCK = q_BTHK.reshape(*k_BSGK.shape[:3], -1, q_BTHK.shape[3])
        logits = form.scale * self.product("BTGCK,BSGK->BGTCS", q_BTGCK, k_BSGK, jnp.float32)
        weights = jax.nn.softmax(
            jnp.where(spans.mask(form.window)[:, None, :, None], logits, HIDDEN)
        )
        weights = dropout.at(0)(weights, form.dropout_rate).astype(v_BSGK.dtype)
        return self.product("BGTCS,BSGK->BTGCK", weights, v_BSGK).reshape(q_BTHK.shape)

    def convolution(self, x_BTD: Array, taps_DN: Array, spans: Spans) -> Array:
        """Weighs each token and its nearest ancestors, in float32. The last tap is its own."""
        rows_B1 = jnp.arange(len(x_BTD))[:, None]
        y_BTD, above_BT = x_BTD * taps_DN[:, -1].astype(jnp.float32), spans.parent_BT
        for n in range(1, taps_DN.shape[1]):
            seen_BTD = jnp.where(spans.position_BT[..., None] >= n, x_BTD[rows_B1, above_BT], 0)
            y_BTD += seen_BTD * taps_DN[:, -1 - n].astype(jnp.float32)
            above_BT = spans.parent_BT[rows_B1, above_BT]
        return y_BTD

    def delta_rule(
        self, q: Array, k: Array, v: Array, log_kept: Array, rate: Array, spans: Spans
    ) -> Array:
        """Down each path a state S decays, takes k uᵀ with u = rate (v - Sᵀk), and is read by q.

        With S written out as a sum over ancestors, which come first, the u are a triangular system.
        """
        q, k, v, log_kept, rate = (x.swapaxes(1, 2) for x in (q, k, v, log_kept, rate[..., None]))
        _, decay_BHTS = decays(log_kept, spans.mask()[:, None])
        overlap_BHTS = rate * decay_BHTS * (k @ k.mT)
        u = jax.scipy.linalg.solve_triangular(
            overlap_BHTS, rate * v, lower=True, unit_diagonal=True
        )
        return ((decay_BHTS * (q @ k.mT)) @ u).swapaxes(1, 2)

    def log_probs(self, kind: Logits, hidden_ND: Array, token_N: Array, table_VD: Array) -> Array:
        """Each token's log-probability under softmax(h Eᵀ)."""
        logits_NV = self.product("ND,VD->NV", hidden_ND, table_VD, kind.dtype).astype(jnp.float32)
        if kind.cap:
            logits_NV = kind.cap * jnp.tanh(logits_NV / kind.cap)
        return jnp.take_along_axis(jax.nn.log_softmax(logits_NV), token_N[:, None], axis=1)[:, 0]


def with_gradient(forward: Callable, backward: Callable, static: int) -> Callable:
    """A fast form, from the halves of `jax.custom_vjp`. So many first arguments are no arrays."""
    function = jax.custom_vjp(lambda *inputs: forward(*inputs)[0], tuple(range(static)))
    function.defvjp(forward, backward)
    return function
