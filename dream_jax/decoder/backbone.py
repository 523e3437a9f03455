"""A backbone's identity, shape and tokenizer: everything about it but the weights."""

import functools
from dataclasses import dataclass
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from dream_jax.config import Config
from dream_jax.data.sources import load_questions
from dream_jax.decoder.architecture import Architecture, read_architecture
from dream_jax.errors import UserError
from dream_jax.storage import files, hub

_TINY_VOCABULARY = 1024
# Random weights and a tokenizer trained on the sample, so that nothing is downloaded.
BUILT_IN = {
    "tiny-gpt2": {
        "model_type": "gpt2",
        "n_layer": 2,
        "n_embd": 64,
        "n_head": 4,
        "n_positions": 1024,
        "vocab_size": _TINY_VOCABULARY,
    },
    "tiny-llama": {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "intermediate_size": 128,
        "max_position_embeddings": 1024,
        "rope_theta": 10_000,
        "tie_word_embeddings": True,
        "vocab_size": _TINY_VOCABULARY,
    },
}

# OpenAI GPT was pretrained on spaCy's words: "do n't", "she 's", "7:30", "p.m.". The tokenizer
# on the hub splits at every punctuation mark instead, and so never produces those tokens.
_GPT1_WORD = (
    r"\d+(?:[:.,]\d+)+|\b[ap]\.m\.|\b(?:mrs|mr|ms|dr)\.|o'clock"
    r"|\w+(?=n't\b)|n't\b|'(?:s|m|re|ll|ve|d)\b|\w+|\.{3}|-+|\S"
)


@dataclass(frozen=True)
class Backbone:
    name: str
    revision: str
    config: dict[str, Any]  # Hugging Face's config.json.
    tokenizer: Tokenizer
    weights_sha256: str = ""  # Set when checkpoints refer to the weights instead of holding them.

    @functools.cached_property
    def architecture(self) -> Architecture:
        return read_architecture(self.config, self.name)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": self.revision,
            "weights_sha256": self.weights_sha256,
            "config": self.config,
            "tokenizer": self.tokenizer.to_str(),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any], config: Config) -> "Backbone":
        rest = {key: value for key, value in record.items() if key != "tokenizer"}
        return cls(tokenizer=Tokenizer.from_str(record["tokenizer"]), **rest)


def weights_hash(model: hub.ModelFiles) -> str:
    return ",".join(files.sha256(path) for path in model.weight_files())


def load_backbone(whole: Config) -> Backbone:
    config = whole.model
    if config.backbone in BUILT_IN:
        return Backbone(config.backbone, "", BUILT_IN[config.backbone], tiny_tokenizer())
    model = hub.find_model(config.backbone, config.revision, weights=False)
    arch = read_architecture(model.config(), model.name)  # Refuse before the large download.
    tokenizer = model.tokenizer()
    if max(tokenizer.get_vocab().values()) >= arch.vocabulary:
        raise UserError(f"{model.name}: the tokenizer has more tokens than the model has rows.")
    if arch.family == "openai-gpt":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_GPT1_WORD), "removed", invert=True)
    pin = ""
    if config.pretrained and (config.lora_rank or config.frozen_layers):
        pin = weights_hash(hub.find_model(model.name, model.revision))
    return Backbone(model.name, model.revision, model.config(), tokenizer, pin)


def load_shape(whole: Config) -> Backbone:
    """A backbone that can be compiled but not run. It needs nothing but config.json."""
    config = whole.model
    name = config.backbone
    shape = BUILT_IN.get(name) or hub.find_model(name, config.revision, weights=False).config()
    return Backbone(name, "", shape, Tokenizer(models.BPE()))


def tiny_tokenizer() -> Tokenizer:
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
        for question in load_questions("sample", "train")
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
