"""One transformer block, in whatever form the architecture's traits describe."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.parameters import parameter
from dream_jax.transformer.adapters import Adapter
from dream_jax.transformer.delta import Delta
from dream_jax.transformer.layers import NARROWS, WIDENS, Linear, Norm, project
from dream_jax.transformer.ops.plain import Form, Ops, Rule
from dream_jax.transformer.spans import Spans
from dream_jax.transformer.traits import Architecture, Reach

Lent = dict[int, tuple[jax.Array, jax.Array]]  # Keys and values for later layers, by window.


class Stream(NamedTuple):
    """What passes from block to block."""

    x_BTD: jax.Array
    lent: Lent


def rotate(x_BTHK: jax.Array, position_BT: jax.Array, reach: Reach) -> jax.Array:
    """Rotary positions: with N frequencies, features i and i + N turn as a point in a plane."""
    if not (turning := 2 * len(reach.rope_frequencies)):
        return x_BTHK
    angle = position_BT[:, :, None, None, None] * np.asarray(reach.rope_frequencies, np.float32)
    halves = x_BTHK[..., :turning].astype(jnp.float32).reshape(*x_BTHK.shape[:3], 2, -1)
    # (-second, first), by a flip, which fuses with the norm beside it where a split would not.
    quarter_turn = halves[:, :, :, ::-1] * np.array([[-1], [1]], np.float32)
    turned = reach.rope_gain * (halves * jnp.cos(angle) + quarter_turn * jnp.sin(angle))
    turned = turned.reshape(*x_BTHK.shape[:3], -1).astype(x_BTHK.dtype)
    return jnp.concatenate([turned, x_BTHK[..., turning:]], axis=-1)


class Attention(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, ops: Ops):
        (reach,) = arch.reaches
        D, H, G, K = arch.width, arch.heads, arch.kv_heads, arch.head_size
        has_keys = arch.keys != "borrowed"
        has_values = has_keys and not arch.keys_as_values
        queries = 2 * H * K if arch.gated_attention else H * K
        self.query = Linear(D, queries, arch.qkv_bias, WIDENS, ops)
        self.key = Linear(D, G * K, arch.qkv_bias, WIDENS, ops) if has_keys else None
        self.value = Linear(D, G * K, arch.qkv_bias, WIDENS, ops) if has_values else None
        self.output = Linear(H * K, D, arch.output_bias, NARROWS, ops)
        normed = {"each_head": (K, K), "all_heads": (H * K, G * K)}.get(arch.query_key_norm)
        self.query_norm = Norm(normed[0], arch, ops) if normed else None
        self.key_norm = Norm(normed[1], arch, ops) if normed and has_keys else None
        scale = arch.attention_scale or K**-0.5
        self.form = Form(scale, arch.causal, reach.window, config.attention_rate)
        self.arch, self.reach, self.ops = arch, reach, ops

    def __call__(self, x_BTD: jax.Array, spans: Spans, dropout: Dropout, lent: Lent) -> jax.Array:
        """A layer that lends its keys and values adds them to `lent`."""
        (B, T, _), arch, dtype = x_BTD.shape, self.arch, x_BTD.dtype

        def heads(y: jax.Array, norm: Norm | None) -> jax.Array:
            if norm is not None:
                y = norm(y.reshape(B, T, -1, *norm.scale.shape), dtype)
            return rotate(y.reshape(B, T, -1, arch.head_size), spans.position_BT, self.reach)

        q, *own = project(x_BTD, *filter(None, [self.query, self.key, self.value]))
        if arch.gated_attention:
            q, gate = jnp.split(q.reshape(B, T, arch.heads, -1), 2, axis=-1)
        q = heads(q, self.query_norm)
        if arch.query_growth:
            growth, period = arch.query_growth
            scale_BT = 1 + growth * jnp.log1p(spans.position_BT // period)
            q = (q * scale_BT[..., None, None]).astype(dtype)
        if own:
            k, v = heads(own[0], self.key_norm), own[-1].reshape(B, T, -1, arch.head_size)
            if arch.value_norm:
                rule, gain = Rule(arch.norm_epsilon, centred=False), jnp.ones(arch.head_size)
                v = self.ops.norm(rule, dtype, v.astype(jnp.float32), gain, None)
        else:
            k, v = lent[self.reach.window]
        if arch.keys == "lent":
            lent[self.reach.window] = k, v
        with jax.named_scope("attention"):
            out = self.ops.attention(self.form, q, k, v, spans, dropout)
        if arch.gated_attention:
            out = self.ops.activate("sigmoid", gate, out)
        return self.output(out.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, width: int, has_gate: bool, has_up: bool, ops: Ops):
        self.gate = Linear(arch.width, width, arch.mlp_bias, WIDENS, ops) if has_gate else None
        self.up = Linear(arch.width, width, arch.mlp_bias, WIDENS, ops) if has_up else None
        self.down = Linear(width, arch.width, arch.mlp_bias, NARROWS, ops)
        self.activation, self.ops = arch.activation, ops

    def __call__(self, x_BTD: jax.Array, *given_BTF: jax.Array) -> jax.Array:
        """down(f(up x)), down(f(gate x) up x), or down(f(gate x) given)."""
        hidden_BTF = project(x_BTD, *filter(None, [self.gate, self.up]))
        return self.down(self.ops.activate(self.activation, *hidden_BTF, *given_BTF))


class Block(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, ops: Ops, adapter: Adapter | None):
        """`arch` is this layer's own."""

        def norm(is_there: object = True) -> Norm | None:
            return Norm(arch.width, arch, ops) if is_there else None

        self.attention = None if arch.memory else Attention(arch, config, ops)
        self.delta: Any = Delta(arch, arch.memory, ops) if arch.memory else None
        self.attention_norm = norm(not arch.embedding_norm)
        self.attention_output_norm = norm(arch.norm_placement == "both")
        self.mlp = Mlp(arch, arch.mlp_width, has_gate=arch.gated_mlp, has_up=True, ops=ops)
        self.mlp_norm = norm()
        self.mlp_output_norm = norm(arch.norm_placement == "both")
        own = arch.own_width
        self.own = Mlp(arch, own, has_gate=True, has_up=False, ops=ops) if own else None
        self.own_norm = norm(own)
        self.gain = parameter(1) if arch.block_gain else None
        self.placement, self.rate = arch.norm_placement, config.dropout
        self.dtype = arch.forward_dtype(config.dtype)
        if adapter:
            for path, module in list(nnx.iter_modules(self)):
                if isinstance(module, Linear):
                    module.adapt(adapter, ".".join(map(str, path)))

    def __call__(
        self, stream: Stream, spans: Spans, dropout: Dropout, own_BTF: jax.Array | None
    ) -> Stream:
        x_BTD, lent = stream.x_BTD, dict(stream.lent)

        def residual(
            x: jax.Array, layer: Callable, norm: Norm | None, output_norm: Norm | None, site: int
        ) -> jax.Array:
            norm_first = self.placement in ("before", "both")
            y = layer(norm(x, self.dtype) if norm and norm_first else x.astype(self.dtype))
            if last_norm := norm if self.placement == "after" else output_norm:
                y = last_norm(y)
            x += dropout.at(site)(y.astype(jnp.float32), self.rate)
            return norm(x) if norm and self.placement == "after_sum" else x

        def mix(x: jax.Array) -> jax.Array:
            if self.attention:
                return self.attention(x, spans, dropout.at(0), lent)
            return self.delta(x, spans)

        x_BTD = residual(x_BTD, mix, self.attention_norm, self.attention_output_norm, 1)
        x_BTD = residual(x_BTD, self.mlp, self.mlp_norm, self.mlp_output_norm, 2)
        if (own := self.own) and own_BTF is not None:
            x_BTD = residual(x_BTD, lambda x: own(x, own_BTF), None, self.own_norm, 3)
        if self.gain is not None:
            x_BTD *= jax.lax.stop_gradient(self.gain[...])
        return Stream(x_BTD, lent)
