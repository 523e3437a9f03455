"""One Flax transformer for every family: its embeddings, its blocks and its final norm."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from dream_jax.transformer.block import Block
from dream_jax.transformer.layers import Norm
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
def _apply_block(graph: nnx.GraphDef, state: nnx.State, *inputs: object) -> jax.Array:
    return nnx.merge(graph, state)(*inputs)


def _kind(block: Block) -> tuple:
    return nnx.graphdef(block), [x.shape for x in jax.tree.leaves(nnx.state(block))]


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
        blocks = [Block(arch, config, layer, ops, adapter) for layer in range(arch.layers)]
        kinds = [_kind(block) if stacked else layer for layer, block in enumerate(blocks)]
        self.lower = tuple(stacks.repeats(kinds, range(config.frozen_layers)))
        self.upper = tuple(stacks.repeats(kinds, range(config.frozen_layers, arch.layers)))
        places = (layers for pattern in self.lower + self.upper for layers in pattern)
        self.blocks = nnx.Dict({stacks.slice_name(layers): blocks[layers[0]] for layers in places})
        self.final_norm = None if arch.norm_placement == "after_sum" else Norm(D, arch, ops)
        self.untied_output = None if arch.tied else parameter(V, D)
        self.embedding_scale = arch.embedding_scale
        self.rate = 0 if config.table_dropout else config.dropout
        self.first_position = arch.first_position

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
        x_BTD = _look_up(self.tokens[...], token_BT) * self.embedding_scale
        if self.positions is not None:
            x_BTD += _look_up(self.positions[...], self.first_position + spans.position_BT)
        if self.segments is not None:
            first_D, second_D = self.segments[0], self.segments[min(1, len(self.segments) - 1)]
            x_BTD += jnp.where(jnp.expand_dims(segment_BT, -1), second_D, first_D)
        if self.embedding_norm is not None:
            x_BTD = self.embedding_norm(x_BTD)
        through = functools.partial(self._through, spans, dropout, recompute)
        # Vectors are added where training starts, so that their gradient crosses no frozen layer.
        if self.lower:
            x_BTD = through(self.lower, dropout.at(0)(x_BTD, self.rate)) + added_BTD
        else:
            x_BTD = dropout.at(0)(x_BTD + added_BTD, self.rate)
        x_BTD = through(self.upper, x_BTD)
        if self.final_norm is None:
            return Hidden(x_BTD, x_BTD)
        return Hidden(*self.final_norm.in_two_steps(x_BTD))

    def _through(
        self,
        spans: Spans,
        dropout: Dropout,
        recompute: bool,
        patterns: Sequence[Pattern],
        x_BTD: jax.Array,
    ) -> jax.Array:
        x_BTD = pin(x_BTD, ROW_AXES)
        for pattern in patterns:
            x_BTD = self._repeat(pattern, x_BTD, spans, dropout, recompute)
        return x_BTD

    def _repeat(
        self, pattern: Pattern, x_BTD: jax.Array, spans: Spans, dropout: Dropout, recompute: bool
    ) -> jax.Array:
        graphs, states = zip(
            *(nnx.split(self.blocks[stacks.slice_name(layers)]) for layers in pattern), strict=True
        )

        def apply(
            graph: nnx.GraphDef, x_BTD: jax.Array, layer: tuple[nnx.State, Dropout]
        ) -> jax.Array:
            return pin(_apply_block(graph, layer[0], x_BTD, spans, layer[1]), ROW_AXES)

        blocks: list[Callable] = [functools.partial(apply, graph) for graph in graphs]
        if len(pattern[0]) == 1:
            block = remat.recomputed(blocks[0]) if recompute else blocks[0]
            return block(x_BTD, (states[0], dropout.at(1 + pattern[0][0])))
        blocks = [remat.in_a_scan(block, recompute) for block in blocks]

        def once(x_BTD: jax.Array, layers: list) -> tuple[jax.Array, None]:
            for block, layer in zip(blocks, layers, strict=True):
                x_BTD = block(x_BTD, layer)
            return x_BTD, None

        dropouts = [dropout.at(1 + np.array(layers)[:, None]) for layers in pattern]
        return jax.lax.scan(once, x_BTD, list(zip(states, dropouts, strict=True)))[0]
