"""One Flax decoder for GPT, GPT-2 and the Llama family, with speaker embeddings."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.decoder.architecture import Architecture
from dream_jax.decoder.attention import cudnn_attention, rotate, xla_attention
from dream_jax.decoder.layers import Linear, Norm, parameter
from dream_jax.dropout import Dropout

Batch = dict[str, jax.Array]  # The [B, T] fields of packing.py.
Constrain = Callable[[jax.Array], jax.Array]  # Pins an array's first axis to the batch's devices.

# The start, delimiter and end tokens of the paper's prompt follow the backbone's own rows.
ADDED_TOKENS = {"tokens": 3, "text": 0}


class Attention(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, linear: Callable[..., Linear]):
        D, K = arch.width, arch.head_size
        self.query = linear(D, arch.heads * K, arch.qkv_bias)
        self.key = linear(D, arch.kv_heads * K, arch.qkv_bias)
        self.value = linear(D, arch.kv_heads * K, arch.qkv_bias)
        self.output = linear(arch.heads * K, D, arch.output_bias)
        self.query_norm = Norm(K, arch) if arch.family == "qwen3" else None
        self.key_norm = Norm(K, arch) if arch.family == "qwen3" else None
        self.arch, self.rate, self.cudnn = arch, config.dropout, config.attention == "cudnn"

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        B, T, _ = x_BTD.shape
        q, k, v = (
            project(x_BTD).reshape(B, T, -1, self.arch.head_size)
            for project in (self.query, self.key, self.value)
        )
        if self.query_norm is not None and self.key_norm is not None:
            q, k = self.query_norm(q), self.key_norm(k)
        if not self.arch.is_gpt:
            q, k = (rotate(x, batch["position"], self.arch.rope_frequencies) for x in (q, k))
        if self.cudnn:
            out_BTHK = cudnn_attention(q, k, v, batch["end"])
        else:
            out_BTHK = xla_attention(q, k, v, batch["end"], dropout, self.rate)
        return self.output(out_BTHK.reshape(B, T, -1))


class Mlp(nnx.Module):
    def __init__(self, arch: Architecture, linear: Callable[..., Linear]):
        self.gate = None if arch.is_gpt else linear(arch.width, arch.mlp_width, arch.mlp_bias)
        self.up = linear(arch.width, arch.mlp_width, arch.mlp_bias)
        self.down = linear(arch.mlp_width, arch.width, arch.mlp_bias)

    def __call__(self, x_BTD: jax.Array) -> jax.Array:
        if self.gate is None:
            return self.down(jax.nn.gelu(self.up(x_BTD), approximate=True))
        return self.down(jax.nn.silu(self.gate(x_BTD)) * self.up(x_BTD))


class Block(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, lora_rank: int):
        linear = functools.partial(Linear, rank=lora_rank, alpha=config.lora_alpha)
        self.attention = Attention(arch, config, linear)
        self.attention_norm = Norm(arch.width, arch)
        self.mlp = Mlp(arch, linear)
        self.mlp_norm = Norm(arch.width, arch)
        self.post_norm, self.rate = arch.post_norm, config.dropout

    def __call__(self, x_BTD: jax.Array, batch: Batch, dropout: Dropout) -> jax.Array:
        attend = functools.partial(self.attention, batch=batch, dropout=dropout.at(0))
        x_BTD = self._residual(x_BTD, attend, self.attention_norm, dropout.at(1))
        return self._residual(x_BTD, self.mlp, self.mlp_norm, dropout.at(2))

    def _residual(self, x: jax.Array, layer: Callable, norm: Norm, dropout: Dropout) -> jax.Array:
        if self.post_norm:
            return norm(x + dropout(layer(x), self.rate))
        return x + dropout(layer(norm(x)), self.rate)


# Jitted, so that JAX traces and differentiates one block and not every one.
@functools.partial(jax.jit, static_argnums=0)
def _apply_block(graph: nnx.GraphDef, state: nnx.State, *inputs: object) -> jax.Array:
    return nnx.merge(graph, state)(*inputs)


class Decoder(nnx.Module):
    def __init__(self, arch: Architecture, config: ModelConfig, dtype: np.dtype, remat_past: int):
        """Rows longer than `remat_past` recompute each block in the backward pass."""
        D, V = arch.width, arch.vocabulary + ADDED_TOKENS[config.prompt]
        self.tokens = parameter(V, D)
        self.positions = parameter(arch.context, D) if arch.is_gpt else None
        self.speakers = parameter(2, D) if config.speaker_embedding else None  # Target, rest.
        self.blocks = nnx.List(
            Block(arch, config, config.lora_rank if layer >= config.frozen_layers else 0)
            for layer in range(arch.layers)
        )
        self.final_norm = None if arch.post_norm else Norm(D, arch)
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
        x_BTD = self.tokens[...][batch["token"]]
        if self.positions is not None:
            x_BTD += self.positions[...][batch["position"]]
        lower, upper = range(self.frozen_layers), range(self.frozen_layers, len(self.blocks))
        voices_BTD: jax.Array | float = 0.0
        if self.speakers is not None:
            voices_BTD = jnp.pad(self.speakers[...], ((1, 0), (0, 0)))[batch["speaker"]]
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
