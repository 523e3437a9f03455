"""One Flax decoder for GPT, GPT-2 and the Llama family, with speaker embeddings."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.decoder.architecture import Architecture, Reach
from dream_jax.decoder.attention import cudnn_attention, rotate, xla_attention
from dream_jax.decoder.layers import Linear, Norm, parameter
from dream_jax.nn.dropout import Dropout

Batch = dict[str, jax.Array]  # The [B, T] fields of packing.py.
Constrain = Callable[[jax.Array], jax.Array]  # Pins an array's first axis to the batch's devices.


class Attention(nnx.Module):
    def __init__(
        self, arch: Architecture, config: ModelConfig, reach: Reach, linear: Callable[..., Linear]
    ):
        D, K = arch.width, arch.head_size
        self.query = linear(D, arch.heads * K, arch.qkv_bias)
        self.key = linear(D, arch.kv_heads * K, arch.qkv_bias)
        self.value = linear(D, arch.kv_heads * K, arch.qkv_bias)
        self.output = linear(arch.heads * K, D, arch.output_bias)
        sizes = {"each_head": (K, K), "all_heads": (arch.heads * K, arch.kv_heads * K)}
        normed = sizes.get(arch.query_key_norm)
        self.query_norm = Norm(normed[0], arch) if normed else None
        self.key_norm = Norm(normed[1], arch) if normed else None
        self.reach = reach
        self.arch, self.rate, self.cudnn = arch, config.dropout, config.attention == "cudnn"

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        B, T, _ = x_BTD.shape
        q, k, v = (
            project(x_BTD).reshape(B, T, -1, self.arch.head_size)
            for project in (self.query, self.key, self.value)
        )
        if self.query_norm is not None and self.key_norm is not None:
            q, k = (
                n(x.reshape(B, T, -1, len(n.scale))).reshape(x.shape)
                for n, x in ((self.query_norm, q), (self.key_norm, k))
            )
        if self.arch.attention_scale:
            q *= self.arch.attention_scale * self.arch.head_size**0.5
        if self.reach.rope_frequencies:
            q, k = (rotate(x, batch["position"], self.reach.rope_frequencies) for x in (q, k))
        if self.cudnn:
            out_BTHK = cudnn_attention(q, k, v, batch, self.reach.window)
        else:
            out_BTHK = xla_attention(q, k, v, batch, self.reach.window, dropout, self.rate)
        return self.output(out_BTHK.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, linear: Callable[..., Linear]):
        self.gate = linear(arch.width, arch.mlp_width, arch.mlp_bias) if arch.gated_mlp else None
        self.activation = arch.activation
        self.up = linear(arch.width, arch.mlp_width, arch.mlp_bias)
        self.down = linear(arch.mlp_width, arch.width, arch.mlp_bias)

    def __call__(self, x_BTD: jax.Array) -> jax.Array:
        activate = jax.nn.silu if self.activation == "silu" else jax.nn.gelu
        if self.gate is None:
            return self.down(activate(self.up(x_BTD)))
        return self.down(activate(self.gate(x_BTD)) * self.up(x_BTD))


class Block(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, reach: Reach, lora_rank: int):
        linear = functools.partial(Linear, rank=lora_rank, alpha=config.lora_alpha)
        self.attention = Attention(arch, config, reach, linear)
        self.attention_norm = Norm(arch.width, arch)
        self.mlp = Mlp(arch, linear)
        self.mlp_norm = Norm(arch.width, arch)
        both = arch.norm_placement == "both"
        self.attention_output_norm = Norm(arch.width, arch) if both else None
        self.mlp_output_norm = Norm(arch.width, arch) if both else None
        self.placement, self.rate = arch.norm_placement, config.dropout

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        attend = functools.partial(self.attention, batch=batch, dropout=dropout.at(0))
        x_BTD = self._residual(
            x_BTD, attend, self.attention_norm, self.attention_output_norm, dropout.at(1)
        )
        return self._residual(x_BTD, self.mlp, self.mlp_norm, self.mlp_output_norm, dropout.at(2))

    def _residual(
        self, x: jax.Array, layer: Callable, norm: Norm, output_norm: Norm | None, dropout: Dropout
    ) -> jax.Array:
        if self.placement == "after_sum":
            return norm(x + dropout(layer(x), self.rate))
        y = norm(layer(x)) if self.placement == "after" else layer(norm(x))
        return x + dropout(y if output_norm is None else output_norm(y), self.rate)


# Jitted, so that JAX traces and differentiates one block and not every one.
@functools.partial(jax.jit, static_argnums=0)
def _apply_block(graph: nnx.GraphDef, state: nnx.State, *inputs: object) -> jax.Array:
    return nnx.merge(graph, state)(*inputs)


class Decoder(nnx.Module):
    def __init__(
        self,
        arch: Architecture,
        config: ModelConfig,
        fields: dict[str, int],
        added_tokens: int,
        dtype: np.dtype,
        remat_past: int,
    ):
        """Rows longer than `remat_past` recompute each block in the backward pass."""
        D, V = arch.width, arch.vocabulary + added_tokens
        self.tokens = parameter(V, D)
        self.positions = parameter(arch.context, D) if arch.learned_positions else None
        for name, size in fields.items():
            setattr(self, name, parameter(size, D))
        self.fields, self.embedding_scale = tuple(fields), arch.embedding_scale
        self.blocks = nnx.List(
            Block(
                arch,
                config,
                arch.reaches[layer],
                config.lora_rank if layer >= config.frozen_layers else 0,
            )
            for layer in range(arch.layers)
        )
        self.final_norm = None if arch.norm_placement == "after_sum" else Norm(D, arch)
        self.untied_output = None if arch.tied else parameter(V, D)
        # No bias: the softmax over options ignores it, and Adam would feed it rounding noise.
        self.head = parameter(D)
        # The weights of an option's log-likelihood and of its length.
        self.likelihood = parameter(2) if config.score == "likelihood" else None
        self.dtype, self.rate, self.head_scale = dtype, config.dropout, config.head_scale
        self.frozen_layers, self.remat_past = config.frozen_layers, remat_past
        self.scan = config.scan_layers

    @property
    def output_table(self) -> jax.Array:
        return (self.tokens if self.untied_output is None else self.untied_output)[...]

    def __call__(
        self, batch: Batch, dropout: Dropout, constrain: Constrain
    ) -> tuple[jax.Array, jax.Array]:
        """What the vocabulary softmax reads, and what the head reads. Each is [B, T, D].

        The head's input skips the final norm's gains. GPT-2's make a few features vary a hundred
        times more than the rest, and a head that reads those learns nothing else.
        """
        x_BTD = self.tokens[...][batch["token"]] * self.embedding_scale
        if self.positions is not None:
            x_BTD += self.positions[...][batch["position"]]
        lower, upper = range(self.frozen_layers), range(self.frozen_layers, len(self.blocks))
        voices_BTD: jax.Array | float = 0.0
        for name in self.fields:
            voices_BTD += jnp.pad(getattr(self, name)[...], ((1, 0), (0, 0)))[batch[name]]
        # Speakers are added where training starts, so that no gradient crosses a frozen layer.
        if lower:
            x_BTD = dropout.at(0)(x_BTD, self.rate)
            x_BTD = self._through(lower, x_BTD, batch, dropout, constrain) + voices_BTD
        else:
            x_BTD = dropout.at(0)(x_BTD + voices_BTD, self.rate)
        x_BTD = self._through(upper, x_BTD, batch, dropout, constrain)
        if self.final_norm is None:
            return x_BTD, x_BTD.astype(jnp.float32) * self.head_scale
        return self.final_norm(x_BTD), self.final_norm.standardise(x_BTD) * self.head_scale

    def _through(
        self, layers: range, x_BTD: jax.Array, batch: Batch, dropout: Dropout, constrain: Constrain
    ) -> jax.Array:
        """Unrolled layers need no stacked copy of their weights. Scanned ones compile once."""
        for _, alike in itertools.groupby(layers, lambda n: self.blocks[n].attention.reach):
            x_BTD = self._alike(list(alike), x_BTD, batch, dropout, constrain)
        return x_BTD

    def _alike(
        self,
        layers: list[int],
        x_BTD: jax.Array,
        batch: Batch,
        dropout: Dropout,
        constrain: Constrain,
    ) -> jax.Array:
        graph = nnx.graphdef(self.blocks[layers[0]])
        inputs = [(nnx.state(self.blocks[n]), dropout.at(1 + n)) for n in layers]

        def apply(x_BTD: jax.Array, layer: tuple[nnx.State, Dropout]) -> jax.Array:
            return constrain(_apply_block(graph, layer[0], x_BTD, batch, layer[1]))

        if x_BTD.shape[1] > self.remat_past:
            apply = jax.checkpoint(apply, prevent_cse=not self.scan)
        x_BTD = constrain(x_BTD.astype(self.dtype))
        if not self.scan:
            return functools.reduce(apply, inputs, x_BTD)
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inputs)
        return jax.lax.scan(lambda x, layer: (apply(x, layer), None), x_BTD, stacked)[0]
