"""One Flax decoder for every family: embeddings, per-token fields such as speakers, and blocks."""

import functools
import itertools

import jax
import jax.numpy as jnp
from flax import nnx

from dream_jax.config import ModelConfig
from dream_jax.errors import UserError
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch
from dream_jax.nn.placement import ROW_AXES, pin
from dream_jax.nn.remat import recomputed
from dream_jax.transformer.block import Block
from dream_jax.transformer.layers import Norm, parameter
from dream_jax.transformer.traits import Architecture


# Jitted, so that JAX traces and differentiates one block and not every one.
@functools.partial(jax.jit, static_argnums=0)
def _apply_block(graph: nnx.GraphDef, state: nnx.State, *inputs: object) -> jax.Array:
    return nnx.merge(graph, state)(*inputs)


def _look_up(table_VD: jax.Array, id_BT: jax.Array) -> jax.Array:
    """Tables are divided by width and batches by row. XLA has to be shown the way between them."""
    found_BTD = pin(table_VD[id_BT], "data", None, ("fsdp", "tensor"))
    return pin(pin(found_BTD, "data", None, "fsdp"), ROW_AXES)


class Decoder(nnx.Module):
    def __init__(
        self,
        arch: Architecture,
        config: ModelConfig,
        fields: dict[str, int],
        added_tokens: int,
        remat_past: int,
    ):
        """`config` has no `auto` left. Rows longer than `remat_past` recompute each block."""
        D, V = arch.width, arch.vocabulary + added_tokens
        self.tokens = parameter(V, D)
        self.positions = parameter(arch.context, D) if arch.learned_positions else None
        self.blocks = nnx.List(Block(arch, config, layer) for layer in range(arch.layers))
        self.final_norm = None if arch.norm_placement == "after_sum" else Norm(D, arch)
        self.untied_output = None if arch.tied else parameter(V, D)
        # No bias: the softmax over options ignores it, and Adam would feed it rounding noise.
        self.head = parameter(D)
        # The weights of an option's log-likelihood and of its length.
        self.likelihood = parameter(2) if config.score == "likelihood" else None
        self.fields, self.embedding_scale = tuple(fields), arch.embedding_scale
        self.dtype, self.rate, self.head_scale = config.dtype, config.dropout, config.head_scale
        self.frozen_layers, self.remat_past = config.frozen_layers, remat_past
        self.scan = config.scan_layers
        for name, size in fields.items():
            if hasattr(self, name):
                raise UserError(f"The model already has a part named '{name}'. Rename that field.")
            setattr(self, name, parameter(size, D))

    @property
    def output_table(self) -> jax.Array:
        return (self.tokens if self.untied_output is None else self.untied_output)[...]

    def __call__(self, batch: Batch, dropout: Dropout) -> tuple[jax.Array, jax.Array]:
        """What the vocabulary softmax reads, and what the head reads. Each is [B, T, D].

        The head's input skips the final norm's gains. GPT-2's make a few features vary a hundred
        times more than the rest, and a head that reads those learns nothing else.
        """
        x_BTD = _look_up(self.tokens[...], batch["token"]) * self.embedding_scale
        if self.positions is not None:
            x_BTD += _look_up(self.positions[...], batch["position"])
        marks_BTD = sum(
            jnp.pad(getattr(self, name)[...], ((1, 0), (0, 0)))[batch[name]] for name in self.fields
        )
        lower, upper = range(self.frozen_layers), range(self.frozen_layers, len(self.blocks))
        # Fields are added where training starts, so that no gradient crosses a frozen layer.
        if lower:
            x_BTD = dropout.at(0)(x_BTD, self.rate)
            x_BTD = self._through(lower, x_BTD, batch, dropout) + marks_BTD
        else:
            x_BTD = dropout.at(0)(x_BTD + marks_BTD, self.rate)
        x_BTD = self._through(upper, x_BTD, batch, dropout)
        if self.final_norm is None:
            return x_BTD, x_BTD.astype(jnp.float32) * self.head_scale
        return self.final_norm(x_BTD), self.final_norm.standardise(x_BTD) * self.head_scale

    def _through(
        self, layers: range, x_BTD: jax.Array, batch: Batch, dropout: Dropout
    ) -> jax.Array:
        """Unrolled layers need no stacked copy of their weights. Scanned ones compile once."""
        x_BTD = pin(x_BTD.astype(self.dtype), ROW_AXES)
        for graph, alike in itertools.groupby(layers, lambda n: nnx.graphdef(self.blocks[n])):
            inputs = [(nnx.state(self.blocks[n]), dropout.at(1 + n)) for n in alike]
            x_BTD = self._repeat(graph, inputs, x_BTD, batch)
        return x_BTD

    def _repeat(
        self, graph: nnx.GraphDef, inputs: list, x_BTD: jax.Array, batch: Batch
    ) -> jax.Array:
        def apply(x_BTD: jax.Array, layer: tuple[nnx.State, Dropout], /) -> jax.Array:
            return pin(_apply_block(graph, layer[0], x_BTD, batch, layer[1]), ROW_AXES)

        if x_BTD.shape[1] > self.remat_past:
            apply = jax.checkpoint(apply, prevent_cse=False) if self.scan else recomputed(apply)
        if not self.scan:
            return functools.reduce(apply, inputs, x_BTD)
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inputs)
        return jax.lax.scan(lambda x, layer: (apply(x, layer), None), x_BTD, stacked)[0]
