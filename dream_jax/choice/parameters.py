"""The half of the learner that says which parameters there are, which train, and how they start."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dream_jax.choice.backbone import BUILT_IN, Backbone, weights_hash
from dream_jax.choice.heads import Head
from dream_jax.encoder.pooler import Pooler
from dream_jax.errors import UserError
from dream_jax.nn.learner import Learner, Values
from dream_jax.prompting.marks import TokenField
from dream_jax.prompting.prompter import Prompter
from dream_jax.storage import hub
from dream_jax.transformer import weights
from dream_jax.transformer.adapters import Adapter
from dream_jax.transformer.narrow import Int8, narrowed


class Parameters(Learner):
    backbone: Backbone
    network_shapes: dict[str, tuple[int, ...]]
    prompter: Prompter
    pooler: Pooler | None
    adapter: Adapter | None
    heads: dict[str, Head]
    fields: dict[str, TokenField]

    def _declare_parameters(self) -> None:
        self.frozen = frozenset(filter(self._is_frozen, self.network_shapes))
        self.frozen_from_seed = not self._is_pretrained or self.prompter.added_tokens > 0
        # Frozen tables whose rows for the added tokens still train, as `added_NAME`.
        trains_rows = self.prompter.added_tokens and self.backbone.added_rows_train
        self.grown = sorted(self.frozen & {"tokens", "untied_output"}) if trains_rows else []
        own = list(self._own_values())
        refuse_repeats([*self.network_shapes, *(name for name, _ in own)])
        # Every parameter outside the network, as it starts.
        self.own_values = self.backbone.starting(dict(own), self.config)
        self.shapes = self.network_shapes | {name: np.shape(value) for name, value in own}

    @property
    def _scores_log_probs(self) -> bool:
        return any(head.reads_log_probs for head in self.heads.values())

    @property
    def _is_pretrained(self) -> bool:
        return self.config.model.pretrained and self.backbone.name not in BUILT_IN

    def _is_frozen(self, name: str) -> bool:
        model = self.config.model
        if model.lora_rank:
            return ".lora_" not in name
        if name.startswith("blocks."):
            return int(name.split(".")[1]) < model.frozen_layers
        return model.frozen_layers > 0 and not name.startswith("final_norm")

    def _own_values(self) -> Iterator[tuple[str, np.ndarray]]:
        D, seed = self.backbone.architecture.width, self.config.train.seed
        for head in self.heads.values():
            yield from head.initial(self.config, D).items()
        # Where the backbone already gives scores, step 0 is the pretrained model.
        deviation = 0 if self.pooler or self._scores_log_probs else None
        for name, field in self.fields.items():
            yield name, weights.random_value(name, (field.size, D), seed, deviation)
        for table in self.grown:
            yield f"added_{table}", np.zeros((self.prompter.added_tokens, D), np.float32)

    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """`frozen_only` is for completing a checkpoint, whose backbone must not have changed."""
        if self.config.model.frozen_dtype == "int8" and not self.frozen:
            raise UserError(
                "config.model.frozen_dtype=int8 needs frozen weights, and all of these train. "
                "Leave it out, or train with config.model.lora_rank or config.model.frozen_layers."
            )
        backbone, seed, shapes = self.backbone, self.config.train.seed, self.network_shapes
        wanted, own = set(self.frozen if frozen_only else shapes), dict(self.own_values)
        if wanted and self._is_pretrained:
            model = hub.find_model(backbone.name, backbone.revision)
            if frozen_only and weights_hash(model) != backbone.weights_sha256:
                raise UserError(
                    f"The weights of {backbone.name} are not those that this checkpoint was "
                    "trained on. Restore them."
                )
            tensors = (
                self.pooler.set_aside(model.tensors(), own) if self.pooler else model.tensors()
            )
            for name, value in weights.pretrained_values(
                tensors, backbone.architecture, shapes, seed, backbone.name
            ):
                if name in wanted:
                    wanted.remove(name)
                    yield name, value
        yield from ((name, self._new_value(name)) for name in sorted(wanted))
        if not frozen_only:
            yield from ((name, own[name]) for name in self.own_values)

    def _new_value(self, name: str) -> np.ndarray:
        start = self.adapter.start if self.adapter and ".lora_" in name else weights.random_value
        offset = self.backbone.architecture.norm_offset if name.endswith(".scale") else 0
        return start(name, self.shapes[name], self.config.train.seed) - offset

    def trained_values(self) -> Iterator[tuple[str, np.ndarray]]:
        if self.pooler or not self.config.model.lora_rank:
            yield from super().trained_values()
            return
        for name in sorted(self.network_shapes.keys() - self.frozen):  # None is pretrained.
            yield name, self._new_value(name)
        yield from self.own_values.items()

    def merged(self, trained: Values) -> Values:
        adapter = self.adapter
        if adapter and not adapter.merged:
            raise UserError("This plug-in's Adapter has no `merged`, so it cannot join its matrix.")
        updates: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for name, value in trained:
            if ".lora_" in name:
                linear, _, leaf = name.partition(".lora_")
                updates[f"{linear}.kernel"][leaf] = value
            elif name in [f"added_{table}" for table in self.grown]:
                updates[name.removeprefix("added_")]["rows"] = value
            else:
                yield name, value
        for name, value in self.initial_values(frozen_only=True):
            if isinstance(held := self.held(name, value), Int8):
                value = held.value()
            if name in self.grown:
                value = value.astype(np.float32)
                value[-self.prompter.added_tokens :] += updates[name]["rows"]
            elif name in updates and adapter and adapter.merged:
                value = np.asarray(adapter.merged(value.astype(np.float32), updates[name]))
            yield name, value

    def stored_dtype(self, name: str) -> np.dtype:
        is_grown = self.prompter.added_tokens and name in weights.TOKEN_TABLES
        if is_grown or not self._is_pretrained or name in self.own_values or ".lora_" in name:
            return np.dtype(np.float32)
        shape = self.backbone.config
        return jnp.dtype(shape.get("dtype") or shape.get("torch_dtype") or "float32")

    def held(self, name: str, value: Any) -> Any:
        dtype = self.backbone.architecture.forward_dtype(self.dtype.name)
        return narrowed(name, value, jnp.dtype(dtype), self.config.model.frozen_dtype == "int8")


def refuse_repeats(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"The model already uses the name '{twice[0]}'. Rename the plug-in's.")
