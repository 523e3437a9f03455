"""One Flax transformer for every family: its embeddings, its blocks and its final norm."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.nn import remat, stacks
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.parameters import parameter
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.transformer.adapters import Adapter
from dream_jax.transformer.block import Block, Stream
from dream_jax.transformer.layers import WIDENS, Linear, Norm
from dream_jax.transformer.ops.plain import Ops
from dream_jax.transformer.spans import Spans
from dream_jax.transformer.traits import Architecture

Pattern = tuple[range, ...]  # Blocks that repeat in turn, each with the layers that it stands for.


class Hidden(NamedTuple):
    """Both are float32."""

    final_BTD: jax.Array
    plain_BTD: jax.Array  # Without the final norm's gains and biases.


# Jitted, so that JAX traces and differentiates one block and not every one.
@functools.partial(jax.jit, static_argnums=0)
def _apply_block(graph: nnx.GraphDef, state: nnx.State, *inputs: object) -> Stream:
    return nnx.merge(graph, state)(*inputs)


def _look_up(table_VD: jax.Array, id_BT: jax.Array) -> jax.Array:
    """Tables are divided by width and batches by row. XLA has to be shown the way between them."""
    found_BTD = pin(table_VD[id_BT], "data", None, ("fsdp", "tensor"))
    return pin(pin(found_BTD, "data", None, "fsdp"), ROW_AXES).astype(jnp.float32)


class Network(nnx.Module):
    def __init__(
        self,
        arch: Architecture,
        config: ModelConfig,
        added_tokens: int,
        ops: Ops,
        adapter: Adapter | None,
        stacked: bool = False,
    ):
        """`config` has no `auto` left. If `stacked`, one block stands for all that are like it."""
        D, V = arch.width, arch.vocabulary + added_tokens
        self.tokens = parameter(V, D)
        self.positions = (
            parameter(arch.first_position + arch.context, D) if arch.learned_positions else None
        )
        self.segments = parameter(arch.segments, D) if arch.segments else None
        self.embedding_norm = Norm(D, arch, ops) if arch.embedding_norm else None
        if arch.own_width:
            self.layer_tokens = parameter(V, arch.layers * arch.own_width)
            self.layer_map = Linear(D, arch.layers * arch.own_width, False, WIDENS, ops)
            self.layer_norm = Norm(arch.own_width, arch, ops)
        own = arch.by_layer()
        kinds = own if stacked else range(arch.layers)
        self.lower = tuple(stacks.repeats(kinds, range(config.frozen_layers)))
        self.upper = tuple(stacks.repeats(kinds, range(config.frozen_layers, arch.layers)))
        self.blocks: Any = nnx.Dict()
        for layers in itertools.chain(*self.lower, *self.upper):
            adapted = adapter if layers[0] >= config.frozen_layers else None
            self.blocks[stacks.slice_name(layers)] = Block(own[layers[0]], config, ops, adapted)
        self.final_norm = None if arch.norm_placement == "after_sum" else Norm(D, arch, ops)
        self.untied_output = None if arch.tied else parameter(V, D)
        self.arch, self.dtype = arch, config.dtype
        self.rate = 0 if config.table_dropout else config.dropout

    @property
    def output_table(self) -> jax.Array:
        return (self.tokens if self.untied_output is None else self.untied_output)[...]

    def __call__(
        self,
        token_BT: jax.Array,
        spans: Spans,
        dropout: Dropout,
        added_BTD: jax.Array | int = 0,
        recompute: bool = False,
        segment_BT: jax.Array | bool = False,
    ) -> Hidden:
        """With `recompute`, the backward pass works each block's activations out again."""
        x_BTD = _look_up(self.tokens[...], token_BT) * self.arch.embedding_scale
        if self.positions is not None:
            x_BTD += _look_up(self.positions[...], self.arch.first_position + spans.position_BT)
        if self.segments is not None:
            first_D, second_D = self.segments[0], self.segments[min(1, len(self.segments) - 1)]
            x_BTD += jnp.where(jnp.expand_dims(segment_BT, -1), second_D, first_D)
        if self.embedding_norm is not None:
            x_BTD = self.embedding_norm(x_BTD)
        # Vectors are added where training starts, so that their gradient crosses no frozen layer.
        x_BTD = dropout.at(0)(x_BTD if self.lower else x_BTD + added_BTD, self.rate)
        own_LBTF = self._own_embeddings(token_BT, x_BTD)
        stream = Stream(pin(x_BTD, ROW_AXES), {})
        for n, pattern in enumerate(self.lower + self.upper):
            if self.lower and n == len(self.lower):
                stream = Stream(pin(stream.x_BTD + added_BTD, ROW_AXES), stream.lent)
            stream = self._repeat(pattern, stream, spans, dropout, own_LBTF, recompute)
        if self.final_norm is None:
            return Hidden(stream.x_BTD, stream.x_BTD)
        return Hidden(*self.final_norm.in_two_steps(stream.x_BTD))

    def _own_embeddings(self, token_BT: jax.Array, x_BTD: jax.Array) -> jax.Array | None:
        """Each layer's: a row of its table, and a linear map of the shared embedding."""
        if not (F := self.arch.own_width):
            return None
        found_BTLF = _look_up(self.layer_tokens[...], token_BT).reshape(*token_BT.shape, -1, F)
        mapped = self.layer_map(x_BTD.astype(self.dtype)).reshape(found_BTLF.shape)
        mapped_BTLF = self.layer_norm(mapped.astype(jnp.float32) * self.arch.width**-0.5)
        return jnp.moveaxis((mapped_BTLF + found_BTLF * F**0.5) * 2**-0.5, 2, 0)

    def _repeat(
        self,
        pattern: Pattern,
        stream: Stream,
        spans: Spans,
        dropout: Dropout,
        own_LBTF: jax.Array | None,
        recompute: bool,
    ) -> Stream:
        def apply(graph: nnx.GraphDef, stream: Stream, layer: tuple) -> Stream:
            state, dropout, own_BTF = layer
            x_BTD, lent = _apply_block(graph, state, stream, spans, dropout, own_BTF)
            return Stream(pin(x_BTD, ROW_AXES), lent)

        blocks: list[remat.Layer] = []
        inputs = []
        for layers in pattern:
            graph, state = nnx.split(self.blocks[stacks.slice_name(layers)])
            at = np.array(layers if len(layers) > 1 else layers[0])
            blocks.append(functools.partial(apply, graph))
            inputs.append(
                (state, dropout.at(1 + at[..., None]), None if own_LBTF is None else own_LBTF[at])
            )
        if len(pattern[0]) == 1:
            return (remat.recomputed(blocks[0]) if recompute else blocks[0])(stream, inputs[0])

        def once(stream: Stream, layers: list) -> tuple[Stream, None]:
            for block, layer in zip(blocks, layers, strict=True):
                stream = remat.in_a_scan(block, recompute)(stream, layer)
            return stream, None

        return jax.lax.scan(once, stream, inputs)[0]
