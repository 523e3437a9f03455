"""What is faster on an NVIDIA GPU, where the time outside the products goes on moving arrays."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from dream_jax.transformer.ops.lean import Lean
from dream_jax.transformer.ops.plain import HIDDEN, Axes, Form, Matrix, Rule, with_gradient
from dream_jax.transformer.spans import Spans


class Gpu(Lean):
    # Four add 20% to `ftlmpp`'s compiling and 5% to its step. At 32 rows they win.
    query_blocks = 1

    def affine(self, x_NI: Array, w_IO: Matrix, bias_O: Array, axes: Axes) -> Array:
        """cuBLAS adds a bias before it rounds, if it sees no conversion between the two (20%)."""
        return self.linear(x_NI, w_IO, axes) + bias_O.astype(x_NI.dtype)

    def norm(
        self, rule: Rule, dtype: DTypeLike, x: Array, gain: Array, bias: Array | None
    ) -> Array:
        """Keeps its input as narrow as its output, and no float32 array of that size (5%)."""
        return _norm(rule, dtype, x, gain, bias)

    def totals(self, logits_NV: Array, token_N: Array) -> tuple[Array, Array]:
        """Reads the logits once (3%)."""

        def join(a: tuple, b: tuple) -> tuple:
            """Each is a peak, the sum of exponentials relative to it, and a token's logit."""
            ratio = jnp.exp(-jnp.abs(a[0] - b[0]))
            total = jnp.where(a[0] > b[0], a[1] + ratio * b[1], b[1] + ratio * a[1])
            return jnp.maximum(a[0], b[0]), total, a[2] + b[2]

        chosen_NV = jnp.where(token_N[:, None] == jnp.arange(logits_NV.shape[1]), logits_NV, 0)
        terms = logits_NV, jnp.ones_like(logits_NV), chosen_NV
        peak_N, sum_N, chosen_N = jax.lax.reduce(terms, (HIDDEN, 0.0, 0.0), join, [1])
        return peak_N + jnp.log(sum_N), chosen_N


def _forward(rule: Rule, dtype: DTypeLike, x: Array, gain: Array, bias: Array | None) -> tuple:
    mean = x.mean(-1, keepdims=True) if rule.centred else jnp.zeros((), jnp.float32)
    variance = jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean)  # In one pass over x.
    inverse = jax.lax.rsqrt(jnp.maximum(variance, 0) + rule.epsilon)
    y = (x - mean) * inverse * gain
    # The input's rounding reaches only the small terms of the gradient.
    kept = jax.lax.optimization_barrier(x.astype(dtype))
    return (y if bias is None else y + bias).astype(dtype), (kept, mean, inverse, gain, bias)


def _backward(rule: Rule, dtype: DTypeLike, saved: tuple, d_y: Array) -> tuple:
    x, mean, inverse, gain, bias = saved
    x, mean, inverse = jax.lax.optimization_barrier((x, mean, inverse))
    d_y, rows = d_y.astype(jnp.float32), tuple(range(x.ndim - 1))
    unit, d_unit = (x - mean) * inverse, d_y * gain
    along = unit * (d_unit * unit).mean(-1, keepdims=True)
    if rule.centred:
        along += d_unit.mean(-1, keepdims=True)
    d_x = inverse * (d_unit - along)
    return d_x, (d_y * unit).sum(rows), None if bias is None else d_y.sum(rows)


_norm = with_gradient(_forward, _backward, static=2)


def cudnn(form: Form, q: Array, k: Array, v: Array, spans: Spans, by: Any = "cudnn") -> Array:
    """Fused attention (40%). It takes the spans only as a dense mask."""
    mask = spans.mask(form.window)[:, None]
    return jax.nn.dot_product_attention(
        q, k, v, mask=mask, scale=form.scale, is_causal=form.causal, implementation=by
    )


def cudnn_obstacle(device: Any, dtype: str, head_size: int) -> str:
    capability = getattr(device, "compute_capability", "").partition(".")[0]
    if not (capability.isdecimal() and int(capability) >= 8):
        return "cuDNN attention needs an NVIDIA GPU, from Ampere on"
    if dtype != "bfloat16":
        return "cuDNN attention needs bfloat16"
    most = 256 if capability == "9" else 128  # Only Hopper has a backward pass for the larger.
    if head_size % 8 or head_size > most:
        return f"cuDNN attention needs heads of 8, 16, ... {most} features; these have {head_size}"
    return ""
