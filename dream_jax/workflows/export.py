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
from dream_jax.choice.backbone import BUILT_IN, VOCABULARY_KEYS, Backbone
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.choice.tokenizer import exported_settings
from dream_jax.config import flatten
from dream_jax.errors import UserError
from dream_jax.storage import adapters, files, hub, model_folder, runs
from dream_jax.training.checkpoints import trained_values
from dream_jax.transformer.weights import Tensors, hugging_face_names, streamed_tensors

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

    with model_folder.replacing(folder) as staged:
        write = _write_adapter if adapter else _write_merged
        small = write(staged, learner, trained_values(checkpoint))
        extras = {name: x for name, x in small.items() if name in learner.own_values}
        if "head" in extras:
            extras["head"] = extras["head"] * np.float32(config.model.head_scale)
        staged.add_tensors(model_folder.HEAD, extras)
        staged.add_json(model_folder.RECORD, _record(learner))
        _write_text_settings(staged, backbone)
        staged.contents["tokenizer.json"] = backbone.tokenizer.to_str()
        staged.contents.update(scripts := _scripts())
        about = ast.get_docstring(ast.parse(scripts["score.py"]))
        staged.contents["README.md"] = f"# Tuned from {backbone.name}\n\n{about}\n"


def _write_merged(staged: model_folder.Staged, learner: ChoiceLearner, trained: Tensors) -> Values:
    """Returns the trained parameters that are no part of the language model."""
    shapes, small = learner.shapes, {}

    def of_the_network() -> Tensors:
        for name, value in learner.merged(trained):
            if name in learner.own_values:
                small[name] = value
            else:
                yield name, value

    limit = max(_SHARD_BYTES, 4 * sum(map(math.prod, shapes.values())) // _MAX_SHARDS)
    tensors = streamed_tensors(of_the_network(), learner.backbone.architecture, shapes)
    if learner.pooler:
        tensors = itertools.chain(tensors, learner.pooler.tensors(small))
    staged.add_shards(tensors, limit)
    staged.add_json("config.json", _model_config(learner.backbone, learner.prompter.added_tokens))
    return small


def _more_than_an_adapter(learner: ChoiceLearner) -> str:
    model, backbone = learner.config.model, learner.backbone
    if not model.lora_rank:
        return "it was trained without LoRA"
    if model.adapter in learner.config.added("adapters"):
        return f"its update is a plug-in's, '{model.adapter}'"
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
    base = hub.find_model(backbone.name, backbone.revision, weights=False)
    kind, prefix = base.whole_config()["model_type"], names.prefix
    if kind not in (backbone.config["model_type"], "qwen3_5"):  # It is opened with its towers.
        prefix += "language_model."
    opener = "AutoModelForImageTextToText" if kind == "mistral3" else ""
    opener = "AutoModelForMultipleChoice" if learner.pooler else opener
    for name, source in hugging_face_names(backbone.architecture, learner.shapes).items():
        layers = [each.removesuffix(".kernel") for each in source.names]
        if f"{layers[0]}.lora_a" in values:
            module = prefix + name.removesuffix(".weight")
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
    if opener:  # PEFT has no task for these.
        mapping = {"base_model_class": opener, "parent_library": "transformers"}
        settings |= {"task_type": None, "auto_mapping": mapping}
    if learner.pooler and (head := dict(learner.pooler.tensors(values))):
        settings["modules_to_save"] = learner.pooler.modules
        factors |= {adapters.PREFIX + name: x for name, x in head.items()}
    staged.add_tensors(adapters.WEIGHTS, factors)
    staged.add_json(adapters.CONFIG, settings)
    return values


def _model_config(backbone: Backbone, added_tokens: int) -> dict[str, Any]:
    # transformers loads every tensor in this type, and only float32 keeps the trained ones whole.
    config: dict[str, Any] = backbone.config | {"dtype": "float32", "torch_dtype": "float32"}
    config["vocab_size"] = backbone.architecture.vocabulary
    config |= {key: config[key] + added_tokens for key in config.keys() & VOCABULARY_KEYS}
    if not backbone.architecture.causal:  # They describe the head that it had.
        config = {k: x for k, x in config.items() if not re.search("label|architectures", k)}
    # transformers 4 does not read these two, and would silently use its defaults.
    rope, layers = config.get("rope_parameters") or {}, config.get("layer_types")
    near, far = rope.get("sliding_attention") or {}, rope.get("full_attention") or rope
    kind, older = config["model_type"], {}
    if kind == "modernbert":
        older = {"local_rope_theta": near.get("rope_theta")}
        older["global_rope_theta"] = far.get("rope_theta")
        older["global_attn_every_n_layers"] = layers and [*layers, layers[0]].index(layers[0], 1)
    elif not config.get("rope_scaling") and "gemma4" not in kind:  # Which only version 5 has.
        older = {"rope_theta": far.get("rope_theta")}
        older["rope_local_base_freq"] = kind == "gemma3_text" and near.get("rope_theta")
        if far.get("rope_type", far.get("type", "default")) != "default":
            older["rope_scaling"] = {key: x for key, x in far.items() if key != "rope_theta"}
    return config | {key: x for key, x in older.items() if x}


def _write_text_settings(staged: model_folder.Staged, backbone: Backbone) -> None:
    own, generation = backbone.text_settings or ({}, {})
    shape, own = backbone.config, own | (backbone.chat or {})
    settings = exported_settings(backbone.tokenizer, shape, own, backbone.second_segment)
    staged.add_json("tokenizer_config.json", settings)
    ids = {k: x for k, x in shape.items() if re.fullmatch("(bos|eos|pad)_token_id", k)}
    staged.add_json("generation_config.json", generation or ids)


def _record(learner: ChoiceLearner) -> dict[str, Any]:
    backbone, config = learner.backbone, learner.config
    arch, heads = backbone.architecture, config.added("heads").items()
    needs = [f"field {name}" for name in config.added("fields")]
    needs += [f"head {x}" for x, head in heads if head.score or x in ("linear", "likelihood")]
    needs += [f"prompt {name}" for name in config.added("prompts") if name == config.model.prompt]
    return {
        "format_version": model_folder.FORMAT_VERSION,
        "added_token_ids": list(range(arch.vocabulary, learner.shapes["tokens"][0])),
        "needs_plugins": ", ".join(needs),
        "backbone": _some(backbone, "name", "revision", "whole_text", "chat"),
        "shots": backbone.shots,
        "second_segment": backbone.second_segment,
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
