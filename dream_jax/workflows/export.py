"""Writes a checkpoint as a Hugging Face folder: with LoRA merged, or as a PEFT adapter.

The weights pass through the host's memory one at a time, and never reach a device. So a model that
needed a mesh to train needs none here.
"""

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from etils import epath

from dream_jax import systems
from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.errors import UserError
from dream_jax.prompting.backbone import BUILT_IN
from dream_jax.storage import adapters, files, hub, model_folder, runs
from dream_jax.training.streaming import trained_values
from dream_jax.transformer.narrow import Int8
from dream_jax.transformer.weights import hugging_face_names, streamed_tensors
from dream_jax.workflows import export_texts

_SHARD_BYTES = 2**28
_MAX_SHARDS = 100  # About. A very large model has larger shards instead of more.

Values = dict[str, np.ndarray]


def export(checkpoint: runs.Checkpoint, output: files.PathLike, adapter: bool = False) -> None:
    folder = files.as_path(output)
    if checkpoint.config.system != "decoder":
        raise UserError(f"{checkpoint.path} holds no transformer, so it cannot be exported.")
    if files.is_remote(folder):
        raise UserError(f"Cannot export to {folder}. Name a folder on a local disk.")
    config = systems.checkpoint_config(checkpoint, {"model.dtype": "float32"})
    learner = ChoiceLearner.saved(config, checkpoint.model())
    backbone = learner.backbone
    if os.path.isdir(backbone.name) and os.path.realpath(backbone.name) == os.path.realpath(folder):
        raise UserError(f"{folder} is this checkpoint's own backbone. Name another folder.")
    if adapter and (why_not := _more_than_an_adapter(learner)):
        raise UserError(f"An adapter cannot hold this model: {why_not}. Leave out --adapter.")

    with model_folder.replacing(folder, export_texts.record(learner)) as scratch:
        write = _write_adapter if adapter else _write_merged
        small = write(scratch, learner, trained_values(checkpoint, learner))
        extras = {name: x for name, x in small.items() if name in learner.own_values}
        if "head" in extras:
            extras["head"] = extras["head"] * np.float32(config.model.head_scale)
        model_folder.write_tensors(scratch / "head.safetensors", extras)
        files.write_text(scratch / "tokenizer.json", backbone.tokenizer.to_str())
        for name, settings in export_texts.text_settings(backbone).items():
            files.write_json(scratch / name, settings)
        for name, text in export_texts.scripts(backbone, adapter).items():
            files.write_text(scratch / name, text)


def _write_merged(
    folder: epath.Path, learner: ChoiceLearner, trained: Iterator[tuple[str, np.ndarray]]
) -> Values:
    """Returns the trained parameters that are no part of the language model."""
    model, shapes, small = learner.config.model, learner.shapes, {}

    def merged() -> Iterator[tuple[str, np.ndarray]]:
        for name, value in trained:
            if name in learner.own_values or ".lora_" in name:
                small[name] = value
            else:
                yield name, value
        for name, value in learner.initial_values(frozen_only=True):
            if isinstance(held := learner.held(name, value), Int8):
                value = held.value()
            if name.endswith(".kernel") and (a := name.replace(".kernel", ".lora_a")) in small:
                update = small.pop(a) @ small.pop(name.replace(".kernel", ".lora_b"))
                value = value.astype(np.float32) + model.lora_alpha / model.lora_rank * update
            elif name in learner.grown:
                value, rows = value.astype(np.float32), small.pop(f"added_{name}")
                value[-len(rows) :] += rows
            yield name, value

    limit = max(_SHARD_BYTES, 4 * sum(map(math.prod, shapes.values())) // _MAX_SHARDS)
    tensors = streamed_tensors(merged(), learner.backbone.architecture, shapes)
    if learner.pooler:
        tensors = itertools.chain(tensors, learner.pooler.tensors(small))
    model_folder.write_shards(folder, tensors, limit)
    config = export_texts.model_config(learner.backbone, shapes["tokens"][0])
    files.write_json(folder / "config.json", config)
    return small


def _more_than_an_adapter(learner: ChoiceLearner) -> str:
    model, backbone = learner.config.model, learner.backbone
    if not model.lora_rank:
        return "it was trained without LoRA"
    if not model.pretrained or backbone.name in BUILT_IN:
        return "its base has random weights"
    if learner.prompter.added_tokens:
        return f"the prompt '{model.prompt}' adds tokens to its base"
    if model.frozen_dtype == "int8":
        return "its base was rounded to int8"
    if files.is_remote(backbone.name):
        return "PEFT cannot read its base from a bucket"
    if hub.find_model(backbone.name, backbone.revision, weights=False).base:
        return "its base is itself an adapter"
    return ""


def _write_adapter(
    folder: epath.Path, learner: ChoiceLearner, trained: Iterator[tuple[str, np.ndarray]]
) -> Values:
    """GPT-2's queries, keys and values share a matrix, whose update then has thrice the rank."""
    model, backbone, values = learner.config.model, learner.backbone, dict(trained)
    names, factors, widths = backbone.architecture.names, {}, {}
    for name, source in hugging_face_names(backbone.architecture, learner.shapes).items():
        layers = [each.removesuffix(".kernel") for each in source.names]
        if f"{layers[0]}.lora_a" in values:
            module = names.prefix + name.removesuffix(".weight")
            a_IR = np.concatenate([values[f"{each}.lora_a"] for each in layers], axis=1)
            b_RO = scipy.linalg.block_diag(*(values[f"{each}.lora_b"] for each in layers))
            factors[f"{adapters.PREFIX}{module}.lora_A.weight"] = np.ascontiguousarray(a_IR.T)
            factors[f"{adapters.PREFIX}{module}.lora_B.weight"] = np.ascontiguousarray(b_RO.T)
            widths[module] = len(layers)
    settings: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": backbone.name,
        "revision": backbone.revision or None,
        "r": model.lora_rank,
        "lora_alpha": model.lora_alpha,
        "rank_pattern": {name: n * model.lora_rank for name, n in widths.items() if n > 1},
        "alpha_pattern": {name: n * model.lora_alpha for name, n in widths.items() if n > 1},
        "target_modules": list(widths),
        "fan_in_fan_out": not names.transposed,
    }
    if learner.pooler:  # PEFT has no task for multiple choice.
        settings |= {"task_type": None, "modules_to_save": learner.pooler.modules}
        factors |= {adapters.PREFIX + name: x for name, x in learner.pooler.tensors(values)}
    model_folder.write_tensors(folder / adapters.WEIGHTS, factors)
    files.write_json(folder / adapters.CONFIG, settings)
    return values
