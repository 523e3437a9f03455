"""Writes a decoder's checkpoint as a Hugging Face folder, with LoRA merged.

The weights pass through the host's memory one at a time, and never reach a device. So a model that
needed a mesh to train needs none here.
"""

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from dream_jax import systems
from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.config import ModelConfig, flatten
from dream_jax.errors import UserError
from dream_jax.storage import files, model_folder, runs
from dream_jax.training.streaming import trained_values
from dream_jax.transformer.weights import Tensors, streamed_tensors

FORMAT_VERSION = 2

_SHARD_BYTES = 2**28
_MAX_SHARDS = 100  # About. A very large model has larger shards instead of more.


def export(checkpoint: runs.Checkpoint, output: files.PathLike) -> None:
    """docs/backbones.md shows how to score with the result in PyTorch."""
    folder = files.as_path(output)
    if checkpoint.config.system != "decoder":
        raise UserError(f"{checkpoint.path} holds no decoder, and only a decoder can be exported.")
    if files.is_remote(folder):
        raise UserError(f"Cannot export to {folder}. Name a folder on a local disk.")
    config = systems.checkpoint_config(checkpoint, {"model.dtype": "float32"})
    learner = ChoiceLearner.saved(config, checkpoint.model())
    backbone, shapes = learner.backbone, learner.shapes
    if os.path.isdir(backbone.name) and os.path.realpath(backbone.name) == os.path.realpath(folder):
        raise UserError(f"{folder} is this checkpoint's own backbone. Name another folder.")

    extras = dict.fromkeys({"head", "likelihood", *learner.fields} & shapes.keys(), np.zeros(0))

    def body() -> Iterator[tuple[str, np.ndarray]]:
        frozen = learner.initial_values(frozen_only=True)
        for name, value in itertools.chain(trained_values(checkpoint, learner), frozen):
            if name in extras:
                extras[name] = value
            else:
                yield name, value

    tensors = streamed_tensors(_merged(body(), config.model), backbone.architecture, shapes)
    limit = max(_SHARD_BYTES, 4 * sum(map(math.prod, shapes.values())) // _MAX_SHARDS)
    with model_folder.replacing(folder, _record(learner)) as scratch:
        model_folder.write_shards(scratch, tensors, limit)
        extras["head"] = extras["head"] * np.float32(config.model.head_scale)
        model_folder.write_tensors(scratch / "head.safetensors", extras)
        files.write_text(scratch / "tokenizer.json", backbone.tokenizer.to_str())
        settings = {"tokenizer_class": "PreTrainedTokenizerFast"} | (backbone.chat or {})
        files.write_json(scratch / "tokenizer_config.json", settings)
        # transformers loads every tensor as `dtype`, and only float32 keeps the trained ones whole.
        theirs = backbone.config | {"vocab_size": shapes["tokens"][0], "dtype": "float32"}
        theirs.pop("torch_dtype", None)
        files.write_json(scratch / "config.json", theirs)


def _merged(values: Tensors, model: ModelConfig) -> Iterator[tuple[str, np.ndarray]]:
    """Adds each LoRA update to its matrix. The small factors must come before the matrices."""
    factors = {}
    for name, value in values:
        layer, _, leaf = name.rpartition(".")
        if leaf in ("lora_a", "lora_b"):
            factors[name] = value
        elif leaf == "kernel" and f"{layer}.lora_a" in factors:
            update = factors.pop(f"{layer}.lora_a") @ factors.pop(f"{layer}.lora_b")
            yield name, value.astype(np.float32) + model.lora_alpha / model.lora_rank * update
        else:
            yield name, value


def _record(learner: ChoiceLearner) -> dict[str, Any]:
    arch = learner.backbone.architecture
    return {
        "format_version": FORMAT_VERSION,
        "added_token_ids": list(range(arch.vocabulary, learner.shapes["tokens"][0])),
        "norm_offset": arch.norm_offset,
        "resources": learner.resources,
        "shots": learner.backbone.shots,
        "config": flatten(learner.config),
    }
