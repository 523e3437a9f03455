"""The decoder as the training loop sees it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.choice import losses
from dream_jax.choice.backbone import BUILT_IN, Backbone, load_backbone, weights_hash
from dream_jax.choice.packing import PackedTrees
from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Learner
from dream_jax.nn.parameters import Blueprint, Params
from dream_jax.prompting.marks import token_fields
from dream_jax.prompting.prompter import Prompter
from dream_jax.storage import hub
from dream_jax.transformer import weights
from dream_jax.transformer.kernels import choose_kernel
from dream_jax.transformer.network import Decoder


class DecoderLearner(Learner):
    def __init__(self, config: Config, backbone: Backbone, device: Any = None):
        """`device` is one of those that it will run on, which settles each `auto` in the config."""
        self.config, self.backbone, device = config, backbone, device or jax.devices()[0]
        model, arch = dataclasses.replace(config.model), backbone.architecture
        if model.frozen_layers >= arch.layers:
            raise UserError(f"config.model.frozen_layers must be under {arch.layers}.")
        if model.dtype == "auto":
            model.dtype = "float32" if device.platform == "cpu" else "bfloat16"
        self.dtype = jnp.dtype(model.dtype)
        model.attention, why_not = choose_kernel(model, device, arch.head_size)
        self.remarks = [f"Attention trains unfused, in XLA: {why_not}."] if why_not else []
        self.prompter = Prompter(backbone, config)
        self.fields = {name: each.size for name, each in token_fields(config).items()}
        self.terms = losses.weighted_terms(config)
        # The rare very long row would otherwise set the whole run's peak memory.
        remat_past = 0 if model.remat else 2 * config.train.row_length
        self.blueprint = Blueprint(
            lambda: Decoder(arch, model, self.fields, self.prompter.added_tokens, remat_past)
        )
        self.shapes = self.blueprint.shapes
        self.frozen = frozenset(filter(self._is_frozen, self.shapes))
        self.tensor_parallel_limit = arch.kv_heads
        self.resources = self.prompter.resources
        self._every_token = any(term.reads_log_probs for _, term in self.terms.values()) or (
            model.score == "likelihood" and "tokens" not in self.frozen
        )

    @classmethod
    def new(cls, config: Config, questions: Sequence[Question]) -> "DecoderLearner":
        return cls(config, load_backbone(config))

    @classmethod
    def saved(cls, config: Config, record: dict[str, Any]) -> "DecoderLearner":
        return cls(config, Backbone.from_json(record, config))

    def _is_frozen(self, name: str) -> bool:
        model = self.config.model
        if name in ("head", "likelihood", *self.fields) or ".lora_" in name:
            return False
        if model.lora_rank:
            return True
        if name.startswith("blocks."):
            return int(name.split(".")[1]) < model.frozen_layers
        return model.frozen_layers > 0 and not name.startswith("final_norm")

    def to_json(self) -> dict[str, Any]:
        return self.prompter.backbone.to_json()

    def initial_values(self, frozen_only: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """`frozen_only` is for completing a checkpoint, whose backbone must not have changed."""
        wanted = set(self.frozen if frozen_only else self.shapes)
        backbone, seed = self.backbone, self.config.train.seed
        if wanted and self.config.model.pretrained and backbone.name not in BUILT_IN:
            model = hub.find_model(backbone.name, backbone.revision)
            if frozen_only and weights_hash(model) != backbone.weights_sha256:
                raise UserError(
                    f"The weights of {backbone.name} are not those that this checkpoint was "
                    "trained on. Restore them."
                )
            for name, value in weights.pretrained_values(
                model.tensors(), backbone.architecture, self.shapes, seed, backbone.name
            ):
                if name in wanted:
                    wanted.remove(name)
                    yield name, value
        deviations = {"head": self.config.model.head_init}
        if self.config.model.score == "likelihood":
            deviations |= dict.fromkeys(self.fields, 0)  # So that step 0 is the pretrained model.
        if "likelihood" in wanted:
            yield "likelihood", np.array([self.config.model.likelihood_init, 0], np.float32)
        for name in sorted(wanted - {"likelihood"}):
            value = weights.random_value(name, self.shapes[name], seed, deviations.get(name))
            offset = backbone.architecture.norm_offset if name.endswith(".scale") else 0
            yield name, value - offset

    def encode(self, questions: Sequence[Question]) -> PackedTrees:
        return self.prompter.examples(questions)

    def scores(self, params: Params, batch: Batch) -> jax.Array:
        return losses.forward(self.blueprint.bind(params), batch, Dropout(), False).score_BT

    def losses(self, params: Params, batch: Batch, dropout: Dropout) -> dict[str, jax.Array]:
        outputs = losses.forward(self.blueprint.bind(params), batch, dropout, self._every_token)
        totals = {name: term.total(outputs, self.config) for name, (_, term) in self.terms.items()}
        loss = sum((self.terms[name][0] * total for name, total in totals.items()), jnp.zeros(()))
        return {"loss": loss, **totals, "accuracy": outputs.right_answers()}

    def work(self, batch: Batch) -> dict[str, jax.Array]:
        """docs/performance.md defines useful FLOP. Padding and recomputation are not among them."""
        arch, lower = self.backbone.architecture, self.config.model.frozen_layers

        def per_token(name: str) -> float:
            is_lower = name.startswith("blocks.") and int(name.split(".")[1]) < lower
            return math.prod(self.shapes[name]) * (
                2 if is_lower else 4 if name in self.frozen else 6.0
            )

        matrices = [k for k, shape in self.shapes.items() if "blocks." in k and len(shape) == 2]
        # Padding is the only root with nothing below it.
        is_real = (batch["position"] > 0) | (batch["end"] > jnp.arange(batch["end"].shape[-1]) + 1)
        tokens, attended = is_real.sum(dtype=float), (batch["position"] + is_real).sum(dtype=float)
        flop = tokens * float(sum(map(per_token, matrices)))
        flop += attended * (12 * arch.layers - 8 * lower) * arch.heads * arch.head_size
        if self.config.model.lm_weight or self.config.model.score == "likelihood":
            predicted = batch["weight" if self.config.model.lm_weight else "option_weight"] > 0
            flop += predicted.sum(dtype=float) * float(per_token("tokens"))
        return {"tokens": tokens, "fill": is_real.mean(), "flop": flop}
