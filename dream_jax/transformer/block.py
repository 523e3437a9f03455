"""One transformer block, in whatever form the architecture's traits describe."""

import functools
from collections.abc import Callable

import jax
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch
from dream_jax.transformer.attention import rotate, tree_mask
from dream_jax.transformer.kernels import attend
from dream_jax.transformer.layers import Linear, Norm
from dream_jax.transformer.traits import Architecture, Reach

_ACTIVATIONS = {"silu": jax.nn.silu, "gelu_tanh": jax.nn.gelu}

MakeLinear = Callable[..., Linear]


class Attention(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, reach: Reach, linear: MakeLinear):
        D, K = arch.width, arch.head_size
        self.query = linear(D, arch.heads * K, arch.qkv_bias, widens=True)
        self.key = linear(D, arch.kv_heads * K, arch.qkv_bias, widens=True)
        self.value = linear(D, arch.kv_heads * K, arch.qkv_bias, widens=True)
        self.output = linear(arch.heads * K, D, arch.output_bias, widens=False)
        sizes = {"each_head": (K, K), "all_heads": (arch.heads * K, arch.kv_heads * K)}
        normed = sizes.get(arch.query_key_norm)
        self.query_norm = Norm(normed[0], arch) if normed else None
        self.key_norm = Norm(normed[1], arch) if normed else None
        self.reach, self.head_size, self.scale = reach, K, arch.attention_scale or K**-0.5
        self.kernel, self.rate = config.attention, config.attention_rate

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        B, T, _ = x_BTD.shape

        def heads(project: Linear, norm: Norm | None = None) -> jax.Array:
            y = project(x_BTD)
            if norm is not None:
                y = norm(y.reshape(B, T, -1, *norm.scale.shape))
            return y.reshape(B, T, -1, self.head_size)

        q, k = heads(self.query, self.query_norm), heads(self.key, self.key_norm)
        if frequencies := self.reach.rope_frequencies:
            q, k = (rotate(x, batch["position"], frequencies) for x in (q, k))
        mask_BTS = tree_mask(batch, self.reach.window)
        out = attend(self.kernel, q, k, heads(self.value), mask_BTS, self.scale, dropout, self.rate)
        return self.output(out.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, linear: MakeLinear):
        D, F = arch.width, arch.mlp_width
        self.gate = linear(D, F, arch.mlp_bias, widens=True) if arch.gated_mlp else None
        self.up = linear(D, F, arch.mlp_bias, widens=True)
        self.down = linear(F, D, arch.mlp_bias, widens=False)
        self.activation = arch.activation

    def __call__(self, x_BTD: jax.Array) -> jax.Array:
        # The backward pass works the activation out again, and so keeps none of its parts.
        activate = jax.checkpoint(_ACTIVATIONS[self.activation])
        if self.gate is None:
            return self.down(activate(self.up(x_BTD)))
        return self.down(activate(self.gate(x_BTD)) * self.up(x_BTD))


class Block(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, layer: int):
        rank = config.lora_rank if layer >= config.frozen_layers else 0
        linear = functools.partial(Linear, rank=rank, alpha=config.lora_alpha)
        self.attention = Attention(arch, config, arch.reaches[layer], linear)
        self.attention_norm = Norm(arch.width, arch)
        self.mlp = Mlp(arch, linear)
        self.mlp_norm = Norm(arch.width, arch)
        both = arch.norm_placement == "both"
        self.attention_output_norm = Norm(arch.width, arch) if both else None
        self.mlp_output_norm = Norm(arch.width, arch) if both else None
        self.placement, self.rate = arch.norm_placement, config.dropout

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        def residual(
            x: jax.Array, layer: Callable, norm: Norm, output_norm: Norm | None, site: int
        ) -> jax.Array:
            drop = functools.partial(dropout.at(site), rate=self.rate)
            if self.placement == "after_sum":
                return norm(x + drop(layer(x)))
            y = norm(layer(x)) if self.placement == "after" else layer(norm(x))
            return x + drop(y if output_norm is None else output_norm(y))

        attention = functools.partial(self.attention, batch=batch, dropout=dropout.at(0))
        x_BTD = residual(x_BTD, attention, self.attention_norm, self.attention_output_norm, 1)
        return residual(x_BTD, self.mlp, self.mlp_norm, self.mlp_output_norm, 2)
