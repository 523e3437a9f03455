"""A backbone's identity, shape and tokenizer: everything about it but the weights."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.data.sources import SAMPLE, load_questions
from dream_jax.decoder.families import FAMILIES, Family, read_architecture
from dream_jax.encoder.encoder_families import ENCODERS
from dream_jax.errors import UserError
from dream_jax.prompting.chat import read_chat
from dream_jax.prompting.prompts import TextModel, prompt_of
from dream_jax.prompting.shots import drawn_shots
from dream_jax.storage import files, hub
from dream_jax.transformer.traits import Architecture
from dream_jax.transformer.weights import HEAD, table_name

FORMAT_VERSION = 3

_TINY_VOCABULARY = 1024
_TINY_GPT = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 1024}
_TINY = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4}
_TINY |= {"intermediate_size": 128, "vocab_size": _TINY_VOCABULARY}
_TINY_LLAMA = {"num_key_value_heads": 2, "max_position_embeddings": 1024, "rope_theta": 10_000}
# Random weights and a tokenizer trained on the sample, so that nothing is downloaded.
BUILT_IN = {
    "tiny-gpt2": {"model_type": "gpt2", **_TINY_GPT, "vocab_size": _TINY_VOCABULARY},
    "tiny-bert": {"model_type": "bert", **_TINY, "vocab_size": _TINY_VOCABULARY + 2},
    "tiny-llama": {"model_type": "llama", **_TINY, **_TINY_LLAMA, "tie_word_embeddings": True},
}


@dataclasses.dataclass(frozen=True)
class Backbone(TextModel):
    architecture: Architecture
    config: dict[str, Any]  # Hugging Face's config.json.
    weights_sha256: str = ""  # Set when checkpoints refer to the weights instead of holding them.
    added_rows_train: bool = True  # Even where the rest of their table is frozen.
    text_settings: Sequence[dict[str, Any]] = ()  # Its tokenizer's and generation's, for export.

    def to_json(self) -> dict[str, Any]:
        record = {key: x for key, x in vars(self).items() if key != "architecture"}
        return {"format_version": FORMAT_VERSION, **record, "tokenizer": self.tokenizer.to_str()}

    @classmethod
    def from_json(cls, record: dict[str, Any], config: Config) -> "Backbone":
        if "format_version" not in record:
            record = _from_version_1(record)
        files.check_format(record, FORMAT_VERSION, "The checkpoint's backbone")
        if record["format_version"] < 3:
            record = record | {"added_rows_train": False}
        stored = {key: x for key, x in record.items() if key != "format_version"}
        stored["architecture"] = _architecture(record["config"], record["name"], config)
        stored["tokenizer"] = Tokenizer.from_str(record["tokenizer"])
        return _for_prompt(cls(**stored), config)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Writes out what version 1 assumed, where transformers assumes otherwise."""
    shape = dict(record["config"])
    if shape["model_type"].startswith("qwen"):
        shape.setdefault("num_key_value_heads", shape["num_attention_heads"])
        shape.setdefault("head_dim", shape["hidden_size"] // shape["num_attention_heads"])
    if shape.get("rope_scaling") and shape.get("rope_parameters"):
        shape["rope_parameters"] = shape.pop("rope_scaling") | shape["rope_parameters"]
    return record | {"format_version": 1, "config": shape, "whole_text": False}


def _architecture(shape: dict[str, Any], name: str, config: Config) -> Architecture:
    """It refuses the settings that make sense only for the other kind of model."""
    arch, prompt = read_architecture(shape, name, _families(config)), prompt_of(config)
    needed: dict[str, Any] = {"share_dialogue": True}
    if not arch.causal:
        needed = {"score": "head", "lm_weight": 0, "shots": 0, "head_scale": 1}
        if prompt.chat or prompt.added_tokens:
            needed["prompt"] = "pair"
    if wrong := [key for key, value in needed.items() if config[f"model.{key}"] != value]:
        flags = " ".join(f"--config.model.{key}={needed[key]}" for key in wrong)
        kind = "a decoder" if arch.causal else "an encoder, which predicts no text,"
        raise UserError(f"{name} is {kind} and so it needs {flags}.")
    return arch


def _families(config: Config) -> dict[str, Family]:
    return FAMILIES | ENCODERS | config.added("families")


def _for_prompt(backbone: Backbone, config: Config) -> Backbone:
    """Adds what the prompt needs and the backbone lacks, so that checkpoints then carry it."""
    chat = backbone.chat
    if prompt_of(config).chat and not chat:
        if backbone.name in BUILT_IN:
            raise UserError(f"{backbone.name} has no chat template. Set config.model.prompt=text.")
        model = hub.find_model(backbone.name, backbone.revision, weights=False)
        chat = read_chat(model.tokenizer_settings(), backbone.name)
    return dataclasses.replace(backbone, chat=chat, shots=drawn_shots(config, backbone.shots))


def _tokenizer(model: hub.ModelFiles, rows: int) -> Tokenizer:
    tokenizer = model.tokenizer()
    if max(tokenizer.get_vocab().values()) >= rows:
        # Gemma 3's text models have no row for their tokenizer's image token. No text gives it.
        spec = json.loads(tokenizer.to_str())
        kept = [each for each in spec["added_tokens"] if each["id"] < rows or not each["special"]]
        tokenizer = Tokenizer.from_str(json.dumps(spec | {"added_tokens": kept}))
        if max([*tokenizer.get_vocab().values(), *tokenizer.encode("").ids]) >= rows:
            raise UserError(f"{model.name}: the tokenizer has more tokens than the model has rows.")
    return tokenizer


def _has_own_head(model: hub.ModelFiles, arch: Architecture) -> bool:
    """Whether the files hold an output table that differs from their input table."""
    heads = model.stored([HEAD])
    tables = model.stored([table_name(arch), arch.names.prefix + table_name(arch)]) if heads else []
    return bool(tables) and not np.array_equal(heads[0], tables[0])


def weights_hash(model: hub.ModelFiles) -> str:
    return ",".join(files.sha256(path) for path in model.weight_files())


def load_backbone(config: Config) -> Backbone:
    name, settings = config.model.backbone, config.model
    if name in BUILT_IN:
        return _for_prompt(load_shape(config), config)
    # All that can be refused comes before the large download.
    model = hub.find_model(name, settings.revision, weights=False)
    shape = model.config()
    arch = _architecture(shape, model.name, config)
    tokenizer = _tokenizer(model, arch.vocabulary)
    _families(config)[shape["model_type"]].mend_tokenizer(tokenizer)
    texts = [model.tokenizer_settings(), model.generation_settings()]
    backbone = Backbone(model.name, model.revision, arch, tokenizer, shape, text_settings=texts)
    backbone = _for_prompt(backbone, config)
    pinned = settings.lora_rank or settings.frozen_layers
    if not settings.pretrained or not (pinned or arch.tied):
        return backbone
    model = hub.find_model(model.name, model.revision)
    if arch.tied and _has_own_head(model, arch):
        warn(f"{model.name} says that it is tied, but has an lm_head of its own. That is used.")
        shape, arch = shape | {"tie_word_embeddings": False}, dataclasses.replace(arch, tied=False)
    pin = weights_hash(model) if pinned else ""
    return dataclasses.replace(backbone, config=shape, architecture=arch, weights_sha256=pin)


def load_shape(config: Config) -> Backbone:
    """It reads only config.json, so any but a built-in backbone can be compiled, and not run."""
    name, revision = config.model.backbone, config.model.revision
    shape = BUILT_IN.get(name) or hub.find_model(name, revision, weights=False).config()
    arch = _architecture(shape, name, config)
    return Backbone(name, "", arch, tiny_tokenizer(paired=not arch.causal), shape)


def moved(config: Config, record: dict[str, Any]) -> dict[str, Any]:
    """The record with the config's backbone in place of its own, if the two are one model.

    The tokenizer stays the record's. Weights are compared only if the checkpoint leaves some out.
    """
    name, revision = config.model.backbone, config.model.revision
    if record["name"] in (name, str(files.as_path(name))) and revision in ("", record["revision"]):
        return record
    theirs, ours = Backbone.from_json(record, config), load_backbone(config)
    for part, is_same in {
        "architecture": ours.architecture == theirs.architecture,
        "vocabulary": ours.tokenizer.get_vocab() == theirs.tokenizer.get_vocab(),
        "weights": ours.weights_sha256 == theirs.weights_sha256,
    }.items():
        if not is_same:
            raise UserError(
                f"The checkpoint was trained on {theirs.name}, and {ours.name} is a different "
                f"model: it differs in its {part}. Name the same one in config.model.backbone."
            )
    return record | {"name": ours.name, "revision": ours.revision}


def tiny_tokenizer(paired: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_TINY_VOCABULARY,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = (
        " ".join([*map(str, question.dialogue.turns), question.text, *question.options])
        for question in load_questions(SAMPLE, "train")
    )
    tokenizer.train_from_iterator(texts, trainer)
    if paired:
        tokenizer.add_special_tokens(names := ["[SEP]", "[CLS]"])
        ids = [(name, tokenizer.token_to_id(name)) for name in names]
        tokenizer.post_processor = processors.BertProcessing(*ids)
    return tokenizer
