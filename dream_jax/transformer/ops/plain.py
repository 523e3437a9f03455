"""Each operation as it is written on paper, and differentiated by JAX.

This is the reference that the fast forms are tested against, and what an unknown device gets.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from dream_jax.nn.dropout import Dropout
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.transformer.narrow import Int8
from dream_jax.transformer.spans import Spans

Arrays = Sequence[jax.Array]
Axes = tuple[str | None, str | None]  # The mesh axes that divide a matrix's inputs and outputs.
Matrix = jax.Array | Int8

HIDDEN = -1e30  # The logit of whatever must get no probability.
ACTIVATIONS: dict[str, Callable] = {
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


@dataclass(frozen=True)
class Ops:
    """A device's class overrides those that it can do faster."""

    query_blocks = 4  # In which attention may take a causal row.
    sparse_chunks = 4  # Into which a batch is cut, when few of its tokens need a log-probability.

    def product(
        self, axes: str, a: jax.Array, b: jax.Array, dtype: DTypeLike | None = None
    ) -> jax.Array:
        """Of two operands of one type. `dtype` is the result's, and by default theirs."""
        return jnp.einsum(axes, a, b, preferred_element_type=dtype)

    def widened(self, matrix: Matrix, reader: jax.Array, axes: Axes) -> jax.Array:
        """The matrix in the type of the array that it will multiply. It travels while narrow."""
        if isinstance(matrix, Int8):
            matrix = matrix._replace(steps_IO=pin(matrix.steps_IO, *axes)).value()
        elif matrix.dtype.itemsize > reader.dtype.itemsize:
            matrix = matrix.astype(reader.dtype)
        return pin(matrix, *axes).astype(reader.dtype)

    def linear(
        self, x_NI: jax.Array, w_IO: Matrix, axes: Axes, dtype: DTypeLike | None = None
    ) -> jax.Array:
        """xW. It is pinned so that weights travel to the rows, and never rows to the weights."""
        x_NI = pin(x_NI, ROW_AXES, axes[0])
        y_NO = self.product("NI,IO->NO", x_NI, self.widened(w_IO, x_NI, axes), dtype)
        return pin(y_NO, ROW_AXES, axes[1])

    def affine(self, x_NI: jax.Array, w_IO: Matrix, bias_O: jax.Array, axes: Axes) -> jax.Array:
        """xW + b, rounded once."""
        return (self.linear(x_NI, w_IO, axes, jnp.float32) + bias_O).astype(x_NI.dtype)

    def lora(
        self, x_NI: jax.Array, kernels: Sequence[Matrix], a: Arrays, b: Arrays, axes: Axes
    ) -> list[jax.Array]:
        """xW + (xA)B, for each of the maps that read x. W is frozen."""
        into, out_of = (axes[0], None), (None, axes[1])
        return [
            self.linear(x_NI, w_IO, axes) + self.linear(self.linear(x_NI, a_IR, into), b_RO, out_of)
            for w_IO, a_IR, b_RO in zip(kernels, a, b, strict=True)
        ]

    def norm(
        self, rule: Rule, dtype: DTypeLike, x: jax.Array, gain: jax.Array, bias: jax.Array | None
    ) -> jax.Array:
        """LayerNorm or RMSNorm of a float32 array, rounded to `dtype`."""
        if rule.centred:
            x -= x.mean(-1, keepdims=True)
        y = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + rule.epsilon) * gain
        return (y if bias is None else y + bias).astype(dtype)

    def activate(self, name: str, x: jax.Array, up: jax.Array | None = None) -> jax.Array:
        """f(x), or f(x) as a gate on `up`."""
        y = ACTIVATIONS[name](x.astype(jnp.float32))
        return (y if up is None else y * up).astype(x.dtype)

    def attention(
        self,
        form: Form,
        q_BTHK: jax.Array,
        k_BSGK: jax.Array,
        v_BSGK: jax.Array,
        spans: Spans,
        dropout: Dropout,
    ) -> jax.Array:
        """softmax(qk) v over the keys that each token sees. C query heads share each key's head."""
        q_BTGCK = q_BTHK.reshape(*k_BSGK.shape[:3], -1, q_BTHK.shape[3])
        logits = form.scale * self.product("BTGCK,BSGK->BGTCS", q_BTGCK, k_BSGK, jnp.float32)
        weights = jax.nn.softmax(
            jnp.where(spans.mask(form.window)[:, None, :, None], logits, HIDDEN)
        )
        weights = dropout.at(0)(weights, form.dropout_rate).astype(v_BSGK.dtype)
        return self.product("BGTCS,BSGK->BTGCK", weights, v_BSGK).reshape(q_BTHK.shape)

    def log_probs(
        self, dtype: DTypeLike, hidden_ND: jax.Array, token_N: jax.Array, table_VD: jax.Array
    ) -> jax.Array:
        """Each token's log-probability under softmax(h Eᵀ), whose logits are kept in `dtype`."""
        logits_NV = self.product("ND,VD->NV", hidden_ND, table_VD, dtype).astype(jnp.float32)
        return jnp.take_along_axis(jax.nn.log_softmax(logits_NV), token_N[:, None], axis=1)[:, 0]


def with_gradient(forward: Callable, backward: Callable, static: int) -> Callable:
    """A fast form, from the halves of `jax.custom_vjp`. So many first arguments are no arrays."""
    function = jax.custom_vjp(lambda *inputs: forward(*inputs)[0], tuple(range(static)))
    function.defvjp(forward, backward)
    return function
