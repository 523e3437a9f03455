"""The decoder as the training loop sees it."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.decoder import losses, weights
from dream_jax.decoder.backbone import BUILT_IN, Backbone, load_backbone, weights_hash
from dream_jax.decoder.fields import token_fields
from dream_jax.decoder.model import Batch, Constrain, Decoder
from dream_jax.decoder.packing import PackedTrees
from dream_jax.decoder.prompts import Prompter
from dream_jax.errors import UserError
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.parameters import Blueprint, Params
from dream_jax.storage import hub


class DecoderLearner:
    """Implements `training.learner.Learner`."""

    def __init__(self, config: Config, backbone: Backbone, platform: str):
        self.config, self.backbone = config, backbone
        model, arch = config.model, backbone.architecture
        automatic = "float32" if platform == "cpu" else "bfloat16"
        self.dtype = jnp.dtype(automatic if model.dtype == "auto" else model.dtype)
        if model.frozen_layers >= arch.layers:
            raise UserError(f"config.model.frozen_layers must be under {arch.layers}.")
        cudnn_can = platform == "gpu" and self.dtype == jnp.bfloat16 and model.dropout == 0
        if model.attention == "cudnn" and not cudnn_can:
            raise UserError("cuDNN attention needs a GPU, bfloat16 and config.model.dropout=0.")
        # The rare very long row would otherwise set the whole run's peak memory.
        remat_past = 0 if model.remat else 2 * config.train.row_length
        self.prompter = Prompter(backbone, config)
        self.fields = {name: each.size for name, each in token_fields(config).items()}
        self.blueprint = Blueprint(
            lambda: Decoder(
                arch, model, self.fields, self.prompter.added_tokens, self.dtype, remat_past
            )
        )
        self.shapes = self.blueprint.shapes
        self.frozen = frozenset(filter(self._is_frozen, self.shapes))
        self.tensor_parallel_limit = arch.kv_heads
        self.resources = self.prompter.resources

    @classmethod
    def new(cls, config: Config, questions: Sequence[Question]) -> "DecoderLearner":
        return cls(config, load_backbone(config), jax.default_backend())

    @classmethod
    def saved(cls, config: Config, record: dict[str, Any]) -> "DecoderLearner":
        return cls(config, Backbone.from_json(record, config), jax.default_backend())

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
            yield name, weights.random_value(name, self.shapes[name], seed, deviations.get(name))

    def encode(self, questions: Sequence[Question]) -> PackedTrees:
        return self.prompter.examples(questions)

    def scores(self, params: Params, batch: Batch, constrain: Constrain, devices: int) -> jax.Array:
        model = self.blueprint.bind(params)
        return losses.forward(model, batch, Dropout(), constrain, devices, with_lm_loss=False)[0]

    def losses(
        self, params: Params, batch: Batch, dropout: Dropout, constrain: Constrain, devices: int
    ) -> dict[str, jax.Array]:
        model, lm_weight = self.blueprint.bind(params), self.config.model.lm_weight
        score_BT, lm_loss = losses.forward(model, batch, dropout, constrain, devices, lm_weight > 0)
        option_loss, correct = losses.option_loss(score_BT, batch)
        return {
            "loss": option_loss + lm_weight * lm_loss,
            "option_loss": option_loss,
            "accuracy": correct,
        } | ({"lm_loss": lm_loss} if lm_weight else {})
