"""One transformer block, in whatever form the architecture's traits describe."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.adapters import Adapter
from dream_jax.transformer.layers import NARROWS, WIDENS, Linear, Norm, project
from dream_jax.transformer.ops.plain import Form, Ops
from dream_jax.transformer.spans import Spans
from dream_jax.transformer.traits import Architecture, Reach

MakeLinear = Callable[..., Linear]


def rotate(x_BTHK: jax.Array, position_BT: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Rotary positions: feature i and feature i + K/2 turn together, as a point in a plane."""
    angle = position_BT[:, :, None, None, None] * np.asarray(frequencies, np.float32)
    halves = x_BTHK.astype(jnp.float32).reshape(*x_BTHK.shape[:3], 2, -1)
    # (-second, first), by a flip, which fuses with the norm beside it where a split would not.
    quarter_turn = halves[:, :, :, ::-1] * np.array([[-1], [1]], np.float32)
    turned = halves * jnp.cos(angle) + quarter_turn * jnp.sin(angle)
    return turned.reshape(x_BTHK.shape).astype(x_BTHK.dtype)


class Attention(nnx.Module):
    def __init__(
        self, arch: Architecture, config: ModelConfig, reach: Reach, ops: Ops, linear: MakeLinear
    ):
        D, H, G, K = arch.width, arch.heads, arch.kv_heads, arch.head_size
        self.query = linear(D, H * K, arch.qkv_bias, WIDENS)
        self.key = linear(D, G * K, arch.qkv_bias, WIDENS)
        self.value = linear(D, G * K, arch.qkv_bias, WIDENS)
        self.output = linear(H * K, D, arch.output_bias, NARROWS)
        normed = {"each_head": (K, K), "all_heads": (H * K, G * K)}.get(arch.query_key_norm)
        self.query_norm = Norm(normed[0], arch, ops) if normed else None
        self.key_norm = Norm(normed[1], arch, ops) if normed else None
        self.frequencies, self.head_size, self.ops = reach.rope_frequencies, K, ops
        scale = arch.attention_scale or K**-0.5
        self.form = Form(scale, arch.causal, reach.window, config.attention_rate)

    def __call__(self, x_BTD: jax.Array, spans: Spans, dropout: Dropout) -> jax.Array:
        B, T, _ = x_BTD.shape

        def heads(y: jax.Array, norm: Norm | None) -> jax.Array:
            if norm is not None:
                y = norm(y.reshape(B, T, -1, *norm.scale.shape), y.dtype)
            y = y.reshape(B, T, -1, self.head_size)
            return rotate(y, spans.position_BT, self.frequencies) if self.frequencies else y

        q, k, v = project(x_BTD, self.query, self.key, self.value)
        q, k = heads(q, self.query_norm), heads(k, self.key_norm)
        with jax.named_scope("attention"):
            out_BTHK = self.ops.attention(self.form, q, k, v.reshape(k.shape), spans, dropout)
        return self.output(out_BTHK.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, ops: Ops, linear: MakeLinear):
        D, F = arch.width, arch.mlp_width
        self.gate = linear(D, F, arch.mlp_bias, WIDENS) if arch.gated_mlp else None
        self.up = linear(D, F, arch.mlp_bias, WIDENS)
        self.down = linear(F, D, arch.mlp_bias, NARROWS)
        self.activation, self.ops = arch.activation, ops

    def __call__(self, x_BTD: jax.Array) -> jax.Array:
        if self.gate is None:
            return self.down(self.ops.activate(self.activation, self.up(x_BTD)))
        gate_BTF, up_BTF = project(x_BTD, self.gate, self.up)
        return self.down(self.ops.activate(self.activation, gate_BTF, up_BTF))


class Block(nnx.Module):
    def __init__(
        self, arch: Architecture, config: ModelConfig, layer: int, ops: Ops, adapter: Adapter | None
    ):
        adapter = adapter if layer >= config.frozen_layers else None
        linear = functools.partial(Linear, ops=ops, adapter=adapter)
        norm = functools.partial(Norm, arch.width, arch, ops)
        self.attention = Attention(arch, config, arch.reaches[layer], ops, linear)
        is_normed = layer == 0 and arch.embedding_norm and arch.norm_placement == "before"
        self.attention_norm = None if is_normed else norm()
        self.mlp = Mlp(arch, ops, linear)
        self.mlp_norm = norm()
        self.attention_output_norm = norm() if arch.norm_placement == "both" else None
        self.mlp_output_norm = norm() if arch.norm_placement == "both" else None
        self.placement, self.rate = arch.norm_placement, config.dropout
        self.dtype = arch.forward_dtype(config.dtype)

    def __call__(self, x_BTD: jax.Array, spans: Spans, dropout: Dropout) -> jax.Array:
        def residual(
            x: jax.Array, layer: Callable, norm: Norm | None, output_norm: Norm | None, site: int
        ) -> jax.Array:
            norm_first = self.placement in ("before", "both")
            y = layer(norm(x, self.dtype) if norm and norm_first else x.astype(self.dtype))
            if last_norm := norm if self.placement == "after" else output_norm:
                y = last_norm(y)
            x += dropout.at(site)(y.astype(jnp.float32), self.rate)
            return norm(x) if norm and self.placement == "after_sum" else x

        attention = functools.partial(self.attention, spans=spans, dropout=dropout.at(0))
        x_BTD = residual(x_BTD, attention, self.attention_norm, self.attention_output_norm, 1)
        return residual(x_BTD, self.mlp, self.mlp_norm, self.mlp_output_norm, 2)
