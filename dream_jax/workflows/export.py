"""Writes a checkpoint as a Hugging Face folder: with LoRA merged, or as a PEFT adapter.

The weights pass through the host's memory one at a time, and never reach a device. So a model that
needed a mesh to train needs none here.
"""

import ast
import itertools
import math
import os
import re
from importlib import resources
from typing import Any

import numpy as np
import scipy.linalg

from dream_jax import systems
from dream_jax.choice.backbone import BUILT_IN, Backbone
from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.config import flatten
from dream_jax.errors import UserError
from dream_jax.storage import adapters, files, hub, model_folder, runs
from dream_jax.training.checkpoints import trained_values
from dream_jax.transformer.narrow import Int8
from dream_jax.transformer.weights import Tensors, hugging_face_names, streamed_tensors

FORMAT_VERSION = 4

_SHARD_BYTES = 2**28
_MAX_SHARDS = 100  # About. A very large model has larger shards instead of more.
_ROLES = ("bos", "eos", "pad", "unk")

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

    with model_folder.replacing(folder) as staged:
        write = _write_adapter if adapter else _write_merged
        small = write(staged, learner, trained_values(checkpoint))
        extras = {name: x for name, x in small.items() if name in learner.own_values}
        if "head" in extras:
            extras["head"] = extras["head"] * np.float32(config.model.head_scale)
        staged.add_tensors("head.safetensors", extras)
        staged.add_json(model_folder.RECORD, _record(learner))
        for name, settings in _text_settings(backbone).items():
            staged.add_json(name, settings)
        staged.contents["tokenizer.json"] = backbone.tokenizer.to_str()
        staged.contents.update(scripts := _scripts())
        about = ast.get_docstring(ast.parse(scripts["score.py"]))
        staged.contents["README.md"] = f"# Tuned from {backbone.name}\n\n{about}\n"


def _write_merged(staged: model_folder.Staged, learner: ChoiceLearner, trained: Tensors) -> Values:
    """Returns the trained parameters that are no part of the language model."""
    model, shapes, small = learner.config.model, learner.shapes, {}

    def merged() -> Tensors:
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
    staged.add_shards(tensors, limit)
    staged.add_json("config.json", _model_config(learner.backbone, shapes["tokens"][0]))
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


def _write_adapter(staged: model_folder.Staged, learner: ChoiceLearner, trained: Tensors) -> Values:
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
    staged.add_tensors(adapters.WEIGHTS, factors)
    staged.add_json(adapters.CONFIG, settings)
    return values


def _model_config(backbone: Backbone, rows: int) -> dict[str, Any]:
    # transformers loads every tensor in this type, and only float32 keeps the trained ones whole.
    config: dict[str, Any] = backbone.config | dict.fromkeys(["dtype", "torch_dtype"], "float32")
    config["vocab_size"] = rows
    if not backbone.architecture.causal:  # They describe the head that it had.
        return {k: x for k, x in config.items() if not re.search("label|architectures", k)}
    # transformers 4 does not read `rope_parameters`, and would silently use its default base.
    if (rope := config.get("rope_parameters")) and not config.get("rope_scaling"):
        if "rope_theta" in (near := rope.get("sliding_attention") or {}):
            config["rope_local_base_freq"] = near["rope_theta"]
        rope = rope.get("full_attention") or rope
        config |= {key: rope[key] for key in rope.keys() & {"rope_theta"}}
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            config["rope_scaling"] = {key: x for key, x in rope.items() if key != "rope_theta"}
    return config


def _text_settings(backbone: Backbone) -> dict[str, dict[str, Any]]:
    """tokenizer_config.json and generation_config.json."""
    own, generation = backbone.text_settings or ({}, {})
    added = backbone.tokenizer.get_added_tokens_decoder()
    special = {n: token.content for n, token in added.items() if token.special}
    ids = {f"{role}_token_id": backbone.config.get(f"{role}_token_id") for role in _ROLES}
    # Some tokenizers, such as GPT-2's, leave their special tokens to their class's defaults.
    found: dict[str, Any]
    found = {key.removesuffix("_id"): special.get(x) for key, x in ids.items() if type(x) is int}
    unknown = getattr(backbone.tokenizer.model, "unk_token", None)
    is_gpt2 = backbone.config["model_type"] == "gpt2"
    found["unk_token"] = found.get("eos_token") if is_gpt2 else unknown
    found |= own | (backbone.chat or {})

    def content(token: Any) -> str | None:
        """Naming a token that the tokenizer lacks would add it, beyond the model's table."""
        text = token.get("content") if isinstance(token, dict) else token
        is_known = isinstance(text, str) and backbone.tokenizer.token_to_id(text) is not None
        return text if is_known else None

    settings = {key: content(x) for key, x in found.items() if key.endswith("_token")}
    # transformers 5 saves this list under a key that stops version 4.
    others = found.get("additional_special_tokens") or found.get("extra_special_tokens") or []
    segments = ["token_type_ids"] if backbone.architecture.segments > 1 else []
    kept = ("chat_template", "model_max_length", "padding_side", "clean_up_tokenization_spaces")
    return {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *segments, "attention_mask"],
            "additional_special_tokens": list(filter(None, map(content, others))),
            **{key: x for key, x in settings.items() if x},
            **{key: found[key] for key in kept if key in found},
        },
        "generation_config.json": generation or {k: x for k, x in ids.items() if x is not None},
    }


def _record(learner: ChoiceLearner) -> dict[str, Any]:
    backbone, config = learner.backbone, learner.config
    arch, heads = backbone.architecture, config.added("heads").items()
    needs = [f"field {name}" for name in config.added("fields")]
    needs += [f"head {x}" for x, head in heads if head.score or x in ("linear", "likelihood")]
    needs += [f"prompt {name}" for name in config.added("prompts") if name == config.model.prompt]
    return {
        "format_version": FORMAT_VERSION,
        "added_token_ids": list(range(arch.vocabulary, learner.shapes["tokens"][0])),
        "needs_plugins": ", ".join(needs),
        "backbone": _some(backbone, "name", "revision", "whole_text", "chat", "shots"),
        "architecture": _some(arch, "vocabulary", "context", "causal", "norm_epsilon"),
        "resources": learner.resources,
        "config": flatten(config),
    }


def _some(owner: object, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _scripts() -> dict[str, str]:
    """score.py, and a copy of each module that it imports, in a package of another name."""
    found: dict[str, str] = {}
    package, waiting = resources.files("dream_jax"), {"score.py": "workflows/exported_score.py"}
    while waiting:
        name, path = waiting.popitem()
        source = (package / path).read_text(encoding="utf-8")
        found[name] = source.replace("from dream_jax.", "from dream_text.")
        for module, names in re.findall(r"from dream_jax\.(\S+) import (.*)", source):
            for each in [module, *(f"{module}.{x}" for x in names.split(", "))]:
                file = each.replace(".", "/") + ".py"
                if (package / file).is_file() and f"dream_text/{file}" not in found:
                    waiting[f"dream_text/{file}"] = file
    return found
