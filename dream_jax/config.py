"""Every setting of an experiment, closed to unknown keys. docs/configs.md explains each."""

import dataclasses
import math
import pkgutil
import runpy
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from dream_jax.errors import UserError, unknown_name

# Keys that the first release lacked.
_LATER_KEYS = {"model.likelihood_init", "boosting.random_thresholds"}


def _bounded(default: float, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"low": low, "high": high})


@dataclass(slots=True)
class ModelConfig:
    """The decoder. The defaults are the paper's FTLM++ on GPT-2."""

    backbone: str = "openai-community/gpt2"
    revision: str = ""
    pretrained: bool = True
    speaker_embedding: bool = True
    prompt: Literal["tokens", "text"] = "tokens"
    list_options: bool = False
    score: Literal["head", "likelihood"] = "head"
    length_normalisation: Literal["none", "tokens", "characters"] = "none"
    likelihood_init: float = _bounded(0.4, 1e-9)
    head_scale: float = _bounded(32.0, 0)
    head_init: float = _bounded(0.0, 0)
    lm_weight: float = _bounded(2.0, 0)
    dropout: float = _bounded(0.1, 0, 0.99)
    lora_rank: int = _bounded(0, 0)
    lora_alpha: float = _bounded(16.0, 0)
    frozen_layers: int = _bounded(0, 0)
    max_tokens: int = _bounded(0, 0)
    truncation: Literal["relevant", "start", "end"] = "end"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["xla", "cudnn"] = "xla"
    remat: bool = False
    scan_layers: bool = False


@dataclass(slots=True)
class ReaderConfig:
    hidden: int = _bounded(128, 1)
    hops: int = _bounded(1, 1)
    dropout: float = _bounded(0.5, 0, 0.99)
    max_words: int = _bounded(200_000, 1)


@dataclass(slots=True)
class BoostingConfig:
    rounds: int = _bounded(600, 1)
    leaves: int = _bounded(8, 2, 2**16)
    learning_rate: float = _bounded(0.03, 1e-9)
    random_thresholds: bool = False


@dataclass(slots=True)
class KnowledgeConfig:
    """An empty source leaves out the features that need it."""

    vectors: str = "sentence-transformers/all-MiniLM-L6-v2"
    conceptnet: str = ""
    corpus: str = ""


@dataclass(slots=True)
class FeatureConfig:
    """Switches for the paper's ablations. DSW++ has `speakers` and `vectors`; GBDT++ has all."""

    speakers: bool = True
    bag_of_words: bool = True
    rules: bool = True
    position: bool = True
    pmi: bool = True
    relations: bool = True
    vectors: bool = True


@dataclass(slots=True)
class TrainConfig:
    seed: int = _bounded(0, 0, 2**31 - 1)
    epochs: int = _bounded(10, 1)
    max_steps: int = _bounded(0, 0)
    rows: int = _bounded(2, 1)
    row_length: int = _bounded(512, 16)
    accumulation: int = _bounded(1, 1)
    optimizer: Literal["adamw", "adamax", "sgd"] = "adamw"
    learning_rate: float = _bounded(6.25e-5, 0)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    schedule_steps: int = _bounded(0, 0)
    warmup: float = _bounded(0.002, 0, 1)
    weight_decay: float = _bounded(0.01, 0)
    clip_norm: float = _bounded(1.0, 0)
    eval_every: int = _bounded(0, 0)
    eval_questions: int = _bounded(0, 0)
    patience: int = _bounded(0, 0)
    checkpoint_every: int = _bounded(200, 0)
    keep_checkpoints: int = _bounded(2, 1)
    init_from: str = ""
    profile_from: int = _bounded(0, 0)
    profile_steps: int = _bounded(3, 1)


@dataclass(slots=True)
class MeshConfig:
    data: int = _bounded(-1, -1)
    fsdp: int = _bounded(1, -1)
    tensor: int = _bounded(1, -1)


@dataclass(slots=True)
class Config:
    system: Literal[
        "random", "wm", "sw", "dsw", "dswpp", "gbdtpp", "sar", "gar", "comatch", "decoder"
    ] = "decoder"
    name: str = ""
    hide_dialogue: bool = False
    model: ModelConfig = field(default_factory=ModelConfig)
    reader: ReaderConfig = field(default_factory=ReaderConfig)
    boosting: BoostingConfig = field(default_factory=BoostingConfig)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    knowledge: KnowledgeConfig = field(default_factory=KnowledgeConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    mesh: MeshConfig = field(default_factory=MeshConfig)


def _settings(section: Any, prefix: str = "") -> dict[str, tuple[Any, dataclasses.Field]]:
    """Maps each dotted key to the section that holds it, and its field."""
    found: dict[str, tuple[Any, dataclasses.Field]] = {}
    for setting in dataclasses.fields(section):
        value = getattr(section, setting.name)
        if dataclasses.is_dataclass(value):
            found |= _settings(value, f"{prefix}{setting.name}.")
        else:
            found[prefix + setting.name] = section, setting
    return found


def flatten(config: Config) -> dict[str, Any]:
    return {key: getattr(owner, each.name) for key, (owner, each) in _settings(config).items()}


def unflatten(values: Mapping[str, Any]) -> Config:
    """A checked config from dotted keys. Values may be text, as on a command line."""
    config = Config()
    settings = _settings(config)
    for key, value in values.items():
        if key not in settings:
            raise unknown_name("config key", key, settings)
        owner, setting = settings[key]
        setattr(owner, setting.name, _checked(key, value, setting))
    return config


def _checked(key: str, value: Any, setting: dataclasses.Field) -> Any:
    text = str(value)
    if get_origin(setting.type) is Literal:
        if text not in get_args(setting.type):
            raise unknown_name(key, text, get_args(setting.type))
        return text
    if setting.type is str:
        return text
    if setting.type is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise UserError(f"config.{key} must be true or false, not '{text}'.")
        return text.lower() in ("true", "1")
    low, high = setting.metadata["low"], setting.metadata["high"]
    try:
        number = int(text) if setting.type is int else float(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high or number == math.inf:
        kind = "a whole number" if setting.type is int else "a number"
        bounds = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"config.{key} must be {kind} {bounds}, not '{text}'.")
    return number


def config_names() -> list[str]:
    return sorted(each.name for each in pkgutil.iter_modules(_configs_package().__path__))


def _configs_package() -> Any:
    return import_module("dream_jax.configs")


def load_config(name_or_file: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """A built-in config, or that of a Python file's `get_config()`, with dotted overrides."""
    if name_or_file in config_names():
        config = import_module(f"dream_jax.configs.{name_or_file}").get_config()
    elif Path(name_or_file).is_file():
        config = _run_config_file(name_or_file)
    elif name_or_file.endswith(".py"):
        raise UserError(f"There is no config file {name_or_file}.")
    else:
        raise unknown_name("config", name_or_file, config_names())
    if flatten(config).keys() - (overrides or {}).keys() <= _LATER_KEYS:
        # This is a run's flags.txt. Keys newer than the run take their defaults, as they did then.
        config = Config()
    return unflatten({**flatten(config), "name": Path(name_or_file).stem, **(overrides or {})})


def _run_config_file(path: str) -> Config:
    try:
        config = runpy.run_path(path)["get_config"]()
    except Exception as error:
        raise UserError(
            f"{path} failed with {error!r}. A config file defines get_config()."
        ) from error
    if not isinstance(config, Config):
        raise UserError(f"get_config() in {path} must return a dream_jax.Config.")
    return config
