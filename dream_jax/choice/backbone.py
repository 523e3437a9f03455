"""A backbone's identity, shape and tokenizer: everything about it but the weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from dream_jax.choice.tokenizer import gives_segments, read_tokenizer
from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.data.sources import SAMPLE, load_questions
from dream_jax.decoder.families import FAMILIES, Family, read_architecture, refuse_unknown
from dream_jax.encoder.families import ENCODERS
from dream_jax.encoder.pooler import shares
from dream_jax.errors import UserError
from dream_jax.prompting.chat import read_chat
from dream_jax.prompting.prompts import ADDED_NAMES, TextModel, prompt_of
from dream_jax.prompting.shots import drawn_shots
from dream_jax.storage import files, hub
from dream_jax.storage.hub import BUILT_IN
from dream_jax.transformer.traits import Architecture
from dream_jax.transformer.weights import HEAD, table_name

FORMAT_VERSION = 4
VOCABULARY_KEYS = {"vocab_size", "vocab_size_per_layer_input"}  # Which added tokens raise.


@dataclasses.dataclass(frozen=True)
class Backbone(TextModel):
    architecture: Architecture
    config: dict[str, Any]  # Hugging Face's config.json.
    weights_sha256: str = ""  # Set when checkpoints refer to the weights instead of holding them.
    added_rows_train: bool = True  # Even where the rest of their table is frozen.
    text_settings: Sequence[dict[str, Any]] = ()  # Its tokenizer's and generation's, for export.
    second_segment: bool = False  # A pair's second text takes that row of its table.
    # Where it is an export: what that holds beside the network. A checkpoint holds its own.
    head: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def starting(self, own: dict[str, np.ndarray], config: Config) -> dict[str, np.ndarray]:
        """The first values of the parameters outside the network, given their usual ones."""
        fitting = {x: self.head[x] for x in own if x in self.head}
        fitting = {x: value for x, value in fitting.items() if value.shape == np.shape(own[x])}
        if unused := sorted(self.head.keys() - fitting.keys()):
            warn(f"This config has no place for {self.name}'s trained {', '.join(unused)}.")
        if "head" in fitting and config.model.head_scale:  # An export's includes its scale.
            fitting["head"] = fitting["head"] / np.float32(config.model.head_scale)
        return own | fitting

    def to_json(self) -> dict[str, Any]:
        record = {key: x for key, x in vars(self).items() if key not in ("architecture", "head")}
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
        stored.setdefault("second_segment", stored["architecture"].segments > 1)  # Before 4.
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


def _has_own_head(model: hub.ModelFiles, arch: Architecture) -> bool:
    """Whether the files hold an output table that differs from their input table."""
    heads = model.stored([HEAD])
    tables = model.stored([table_name(arch), arch.names.prefix + table_name(arch)]) if heads else []
    return bool(tables) and not np.array_equal(heads[0], tables[0])


def weights_hash(model: hub.ModelFiles) -> str:
    return ",".join(files.sha256(path) for path in model.weight_files())


def load_backbone(config: Config) -> Backbone:
    settings = config.model
    if settings.backbone in BUILT_IN:
        return _for_prompt(load_shape(config), config)
    # All that can be refused comes before the large download.
    model = hub.find_model(settings.backbone, settings.revision, weights=False)
    shape, record = _shape_of(model, config), model.export()
    arch = _architecture(shape, model.name, config)
    if not record:  # An export holds its settings in two spellings.
        refuse_unknown(shape, model.name, _families(config))
    tokenizer = read_tokenizer(model, arch.vocabulary)
    _families(config)[shape["model_type"]].mend_tokenizer(tokenizer)
    if shots := record.get("shots"):  # An export's stand, whatever seed drew them.
        shots["settings"]["seed"] = config.train.seed
    own: dict[str, Any] = {
        "text_settings": [model.tokenizer_settings(), model.generation_settings()],
        "second_segment": arch.segments > 1 and gives_segments(model, tokenizer),
        "head": model.exported_head() if settings.pretrained else {},
        "whole_text": record.get("resources", {}).get("tokenised") != "apart",
    }
    backbone = Backbone(model.name, model.revision, arch, tokenizer, shape, shots=shots, **own)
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


def _shape_of(model: hub.ModelFiles, config: Config) -> dict[str, Any]:
    """Its config.json, once this config is checked against any that it was tuned with."""
    shape, record = model.config(), model.export()
    for needed in filter(None, record.get("needs_plugins", "").split(", ")):
        kind, _, name = needed.partition(" ")
        if name not in config.added(f"{kind}s"):
            raise UserError(f"{model.name} needs a plug-in's {needed}. Give that with --plugin.")
    form = hub.tuned_form(model.name, model.revision).items()
    if flags := " ".join(f"--config.{key}={x}" for key, x in form if config[key] != x):
        warn(f"{model.name} was tuned in another form, and gives its own scores with {flags}.")
    if record.get("added_token_ids") and prompt_of(config).added_tokens:
        for key in shape.keys() & VOCABULARY_KEYS:
            shape[key] -= len(ADDED_NAMES)  # Their rows are in its tables already.
    return shape


def check_head(config: Config) -> None:
    """For scoring with no training, where only a head that the folder holds can give scores."""
    name, outputs = config.model.backbone, 0
    if config.model.pretrained and name not in BUILT_IN:
        model = hub.find_model(name, config.model.revision, weights=False)
        outputs = 1 if model.export() else model.head_outputs()
    if not outputs:
        warn(f"Nothing is trained, and {name} has no head for this, so the answers are chance.")
    elif not shares(model.config(), outputs).any():
        raise UserError(
            f"{model.name} has a head of {outputs} outputs, and does not say which is entailment "
            "and which contradiction. Add their names to a config.json in that folder, as in "
            '{"id2label": {"0": "entailment", "1": "contradiction"}}.'
        )


def load_shape(config: Config) -> Backbone:
    """It reads only config.json, so any but a built-in backbone can be compiled, and not run."""
    name, revision = config.model.backbone, config.model.revision
    shape = BUILT_IN.get(name) or hub.find_model(name, revision, weights=False).config()
    arch = _architecture(shape, name, config)
    tokenizer = tiny_tokenizer(paired=not arch.causal)
    return Backbone(name, "", arch, tokenizer, shape, second_segment=arch.segments > 1)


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
        vocab_size=hub.TINY_VOCABULARY,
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
        ids = [(name, tokenizer.get_vocab()[name]) for name in names]
        tokenizer.post_processor = processors.BertProcessing(*ids)
    return tokenizer
