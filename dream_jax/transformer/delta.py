"""A gated delta layer, which stands in attention's place and remembers instead of looking back."""

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.nn.parameters import parameter
from dream_jax.nn.remat import costly
from dream_jax.transformer.layers import NARROWS, WIDENS, Linear, project
from dream_jax.transformer.ops.plain import Ops, Rule
from dream_jax.transformer.spans import Spans
from dream_jax.transformer.traits import Architecture, Memory


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6)


class Delta(nnx.Module):
    def __init__(self, arch: Architecture, memory: Memory, ops: Ops):
        D, H = arch.width, memory.value_heads
        keys, values = memory.key_heads * memory.key_size, H * memory.value_size
        self.query_key_value = Linear(D, 2 * keys + values, False, WIDENS, ops)
        self.taps = parameter(2 * keys + values, 1, memory.taps)
        self.gate = Linear(D, values, False, WIDENS, ops)
        self.rate = Linear(D, H, False, WIDENS, ops)
        self.decay = Linear(D, H, False, WIDENS, ops)
        self.decay_offset, self.decay_log_scale = parameter(H), parameter(H)
        self.gain = parameter(memory.value_size)
        self.output = Linear(values, D, False, NARROWS, ops)
        self.memory, self.rule, self.ops = memory, Rule(arch.norm_epsilon, centred=False), ops

    def __call__(self, x_BTD: jax.Array, spans: Spans) -> jax.Array:
        (B, T, _), G, H = x_BTD.shape, self.memory.key_heads, self.memory.value_heads
        maps = self.query_key_value, self.gate, self.rate, self.decay
        qkv, gate, rate, decay = project(x_BTD, *maps)
        qkv = jax.nn.silu(self.ops.convolution(qkv, self.taps[...][:, 0], spans))
        keys = G * self.memory.key_size
        q, k, v = jnp.split(qkv, [keys, 2 * keys], axis=-1)
        q, k = (_unit(y.reshape(B, T, G, -1)).repeat(H // G, axis=2) for y in (q, k))
        rate_BTH = jax.nn.sigmoid(rate.astype(jnp.float32))
        decay_BTH = jax.nn.softplus(decay + self.decay_offset[...])
        log_kept_BTH = -jnp.exp(self.decay_log_scale[...]) * decay_BTH
        with jax.named_scope("attention"):
            q, v = q * self.memory.key_size**-0.5, v.reshape(B, T, H, -1)
            out = costly(self.ops.delta_rule(q, k, v, log_kept_BTH, rate_BTH, spans))
        out = self.ops.norm(self.rule, x_BTD.dtype, out, self.gain[...], None).reshape(gate.shape)
        return self.output(self.ops.activate("silu", gate, out))
