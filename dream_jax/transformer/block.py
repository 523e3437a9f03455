"""One transformer block, in whatever form the architecture's traits describe."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.nn import placement
from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.attention import Form, rotate
from dream_jax.transformer.kernels import attend
from dream_jax.transformer.linear import Linear, project
from dream_jax.transformer.norms import Norm
from dream_jax.transformer.spans import Spans
from dream_jax.transformer.traits import Architecture, Reach

_ACTIVATIONS: dict[str, Callable] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}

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
        self.reach, self.head_size, self.kernel = reach, K, config.attention
        self.form = Form(arch.attention_scale or K**-0.5, arch.causal, config.attention_rate)

    def __call__(self, x_BTD: jax.Array, spans: Spans, dropout: Dropout) -> jax.Array:
        B, T, _ = x_BTD.shape

        def placed(y: jax.Array, norm: Norm | None) -> jax.Array:
            if norm is not None:
                y = norm(y.reshape(B, T, -1, *norm.scale.shape), y.dtype)
            y, frequencies = y.reshape(B, T, -1, self.head_size), self.reach.rope_frequencies
            return rotate(y, spans.position_BT, frequencies) if frequencies else y

        q, k, v = project(x_BTD, self.query, self.key, self.value)
        q, k = placed(q, self.query_norm), placed(k, self.key_norm)
        mask_BTS = spans.mask(self.reach.window)
        out = attend(self.kernel, self.form, q, k, v.reshape(k.shape), mask_BTS, dropout)
        return self.output(out.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, linear: MakeLinear):
        D, F = arch.width, arch.mlp_width
        self.gate = linear(D, F, arch.mlp_bias, widens=True) if arch.gated_mlp else None
        self.up = linear(D, F, arch.mlp_bias, widens=True)
        self.down = linear(F, D, arch.mlp_bias, widens=False)
        self.activation = arch.activation

    def __call__(self, x_BTD: jax.Array) -> jax.Array:
        # cuBLAS takes a lone product's activation itself, in float32, if it sees no conversion.
        is_alone = self.activation == "gelu_tanh" and self.gate is None and self.up.lora_a is None
        is_fused = is_alone and placement.on_gpu()

        @jax.checkpoint  # The backward pass works it out again, and so keeps none of its parts.
        def activate(y_BTF: jax.Array, up_BTF: jax.Array | None = None) -> jax.Array:
            y_BTF = _ACTIVATIONS[self.activation](y_BTF if is_fused else y_BTF.astype(jnp.float32))
            return (y_BTF if up_BTF is None else y_BTF * up_BTF).astype(x_BTD.dtype)

        return self.down(activate(*project(x_BTD, *filter(None, [self.gate, self.up]))))


class Block(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, layer: int):
        rank = config.lora_rank if layer >= config.frozen_layers else 0
        self.dtype = arch.forward_dtype(config.dtype)
        mixed = self.dtype != config.dtype
        linear = functools.partial(Linear, rank=rank, alpha=config.lora_alpha, mixed=mixed)
        self.attention = Attention(arch, config, arch.reaches[layer], linear)
        is_normed = layer == 0 and arch.embedding_norm and arch.norm_placement == "before"
        self.attention_norm = None if is_normed else Norm(arch.width, arch)
        self.mlp = Mlp(arch, linear)
        self.mlp_norm = Norm(arch.width, arch)
        both = arch.norm_placement == "both"
        self.attention_output_norm = Norm(arch.width, arch) if both else None
        self.mlp_output_norm = Norm(arch.width, arch) if both else None
        self.placement, self.rate = arch.norm_placement, config.dropout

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
