"""Linear maps, with or without a low-rank (LoRA) update. weights.py gives them their values.

LoRA's thin products do little arithmetic, but each reads or writes a whole activation. So the maps
of one input are applied together, and share those passes.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.nn import placement
from dream_jax.nn.parameters import parameter
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.transformer.narrow import widened
from dream_jax.transformer.products import narrow_backward, product

Axes = tuple[str | None, str | None]  # The mesh axes that divide a matrix's inputs and outputs.
Arrays = Sequence[jax.Array]
_WIDENING: Axes = (None, "tensor")


class Linear(nnx.Module):
    """The mesh's tensor axis divides the outputs of one that `widens`, and the inputs of others."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool,
        widens: bool,
        rank: int,
        alpha: float,
        mixed: bool,
    ):
        self.kernel = parameter(inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.lora_a = parameter(inputs, rank) if rank else None
        self.lora_b = parameter(rank, outputs) if rank else None
        self.lora_scale = alpha / rank if rank else 0.0
        self.mixed = mixed  # Float32 forwards, and bfloat16 backwards.
        self.axes = _WIDENING if widens else _WIDENING[::-1]

    def __call__(self, x: jax.Array) -> jax.Array:
        return project(x, self)[0]


def project(x: jax.Array, *maps: Linear) -> list[jax.Array]:
    """Each map's output, in the input's type."""
    x_NI, axes = x.reshape(-1, x.shape[-1]), maps[0].axes
    kernels = [each.kernel.get_value() for each in maps]
    # A bias joins its product before the rounding. A GPU's cuBLAS sees to that itself.
    wide = jnp.float32 if placement.on_cpu() and maps[0].bias is not None else x.dtype
    if lora_a := [each.lora_a[...] for each in maps if each.lora_a is not None]:
        lora_b = [each.lora_b[...] * each.lora_scale for each in maps if each.lora_b is not None]
        outputs = _adapted(axes, x_NI, kernels, jnp.concatenate(lora_a, axis=1), lora_b)
    else:
        pairs = zip(_copies(len(kernels), x_NI), kernels, strict=True)
        multiply = narrow_backward if maps[0].mixed else functools.partial(product, dtype=wide)
        outputs = [_times(copy, kernel, axes, multiply=multiply) for copy, kernel in pairs]
    for n, each in enumerate(maps):
        if each.bias is not None:
            outputs[n] = (outputs[n].astype(wide) + each.bias[...].astype(wide)).astype(x.dtype)
    return [y_NO.reshape(*x.shape[:-1], -1) for y_NO in outputs]


def _times(
    rows: jax.Array,
    matrix: jax.Array,
    axes: Axes,
    back: bool = False,
    multiply: Callable = product,
) -> jax.Array:
    """Pinned, so that the weights travel to the rows, and never the rows to the weights."""
    of_rows, of_result = axes[::-1] if back else axes
    rows = pin(rows, ROW_AXES, of_rows)
    result = multiply("NO,IO->NI" if back else "NI,IO->NO", rows, widened(matrix, rows, axes))
    return pin(result, ROW_AXES, of_result)


def _total(products: Arrays) -> jax.Array:
    """In this order, which JAX's own is not, cuBLAS adds each product to the sum as it makes it."""
    return functools.reduce(lambda total, term: term + total, products)


_copies = jax.custom_vjp(lambda count, x: [x] * count, nondiff_argnums=(0,))
_copies.defvjp(lambda count, x: ([x] * count, None), lambda count, _, d_x: (_total(d_x),))


def _forward(
    axes: Axes, x_NI: jax.Array, kernels: Arrays, a_IR: jax.Array, lora_b: Arrays
) -> tuple[list[jax.Array], tuple]:
    """`a_IR` has every map's first factor, side by side."""
    rank, R = len(lora_b[0]), a_IR.shape[1]
    if placement.on_gpu() and axes == _WIDENING:
        # [x, xA] [W; B] spares a pass over each wide output. W + AB would round updates away.
        x_NI = jnp.pad(x_NI, ((0, 0), (0, R)))
        low_NR = _times(x_NI, jnp.pad(a_IR, ((0, R), (0, 0))), (None, None))
        x_NI = jax.lax.dynamic_update_slice_in_dim(x_NI, low_NR, len(a_IR), axis=1)
        outputs = []
        for n, (kernel, b_RO) in enumerate(zip(kernels, lora_b, strict=True)):
            b_RO = jnp.pad(b_RO, ((n * rank, R - (n + 1) * rank), (0, 0)))
            stacked = jnp.concatenate([widened(each, x_NI, axes) for each in (kernel, b_RO)])
            outputs.append(_times(x_NI, stacked, axes))
    else:
        low_NR = _times(x_NI, a_IR, (axes[0], None))
        lows = jnp.split(low_NR, len(kernels), axis=1)
        outputs = [
            _times(x_NI, kernel, axes) + _times(low, b_RO, (None, axes[1]))
            for kernel, low, b_RO in zip(kernels, lows, lora_b, strict=True)
        ]
    return outputs, (x_NI, kernels, a_IR, lora_b, low_NR)


def _backward(axes: Axes, saved: tuple, d_outputs: Arrays) -> tuple:
    x_NI, kernels, a_IR, lora_b, low_NR = saved
    d_lows, d_b, d_x = [], [], []
    for n, (d_NO, kernel, b) in enumerate(zip(d_outputs, kernels, lora_b, strict=True)):
        own = slice(n * len(b), (n + 1) * len(b))
        d_lows.append(_times(d_NO, b, (None, axes[1]), back=True))
        d_b.append(product("NR,NO->RO", low_NR, d_NO, jnp.float32)[own])
        if placement.on_gpu():
            # A matrix is smaller than its activations. Here its rounding is only noise, as d's is.
            factors = (
                widened(a_IR[:, own], d_NO, (axes[0], None)),
                widened(b, d_NO, (None, axes[1])),
            )
            kernel = widened(kernel, d_NO, axes) + pin(product("IR,RO->IO", *factors), *axes)
        d_x.append(_times(d_NO, kernel, axes, back=True))
    d_low_NR = jnp.concatenate(d_lows, axis=1)
    if not placement.on_gpu():
        d_x.append(_times(d_low_NR, a_IR, (axes[0], None), back=True))
    d_a_IR = product("NI,NR->IR", x_NI, d_low_NR, jnp.float32)[: len(a_IR)]
    return _total(d_x), None, d_a_IR, d_b


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _adapted(
    axes: Axes, x_NI: jax.Array, kernels: Arrays, a_IR: jax.Array, lora_b: Arrays
) -> list[jax.Array]:
    """The kernels are frozen, and get no gradient."""
    return _forward(axes, x_NI, kernels, a_IR, lora_b)[0]


_adapted.defvjp(_forward, _backward)
