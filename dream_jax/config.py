"""Every setting of an experiment, closed to unknown keys. docs/configs.md explains each."""

import dataclasses
import enum
import math
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from dream_jax import effects
from dream_jax import plugins as plugin_files
from dream_jax.errors import UserError, unknown_name


class Is(enum.Flag):
    """What a key is, beside its value."""

    FREE = enum.auto()  # May change when a run resumes: it sets how that runs, not its recipe.
    READING = enum.auto()  # May change when a checkpoint is scored: it leaves the weights alone.
    HARDWARE = enum.auto()  # A checkpoint opens without it, on whatever devices are at hand.
    TRAINING = enum.auto()  # Sets how weights start or learn, and not what given weights compute.
    WORDING = enum.auto()  # Sets the text that the model reads, and not what it does with it.
    SOURCE = enum.auto()  # Says where pretrained weights lie, and they may move.
    DATA = enum.auto()  # Sets which questions are trained on.


def _key(default: Any, low: float = 0, high: float = math.inf, *, tags: Is | None = None) -> Any:
    return field(default=default, metadata={"low": low, "high": high, "tags": tags})


@dataclass(slots=True)
class ModelConfig:
    """The transformer, which is a decoder or an encoder."""

    backbone: str = _key("openai-community/gpt2", tags=Is.SOURCE)
    revision: str = _key("", tags=Is.SOURCE)
    pretrained: bool = True
    speaker_embedding: bool = True
    prompt: str = _key("tokens", tags=Is.WORDING)
    list_options: bool = _key(False, tags=Is.WORDING)
    score: Literal["head", "likelihood"] = "head"
    length_normalisation: Literal["none", "tokens", "characters"] = "none"
    likelihood_init: float = _key(0.15, 1e-9, tags=Is.TRAINING)
    head_scale: float = _key(32.0)
    head_init: float = _key(0.0, tags=Is.TRAINING)
    lm_weight: float = _key(2.0, tags=Is.TRAINING)
    dropout: float = _key(0.1, 0, 0.99, tags=Is.TRAINING)
    lora_rank: int = _key(0)
    lora_alpha: float = _key(16.0)
    frozen_layers: int = _key(0)
    max_tokens: int = _key(0, tags=Is.READING)
    truncation: Literal["relevant", "start", "end"] = _key("relevant", tags=Is.READING)
    dtype: Literal["auto", "float32", "bfloat16"] = _key("auto", tags=Is.HARDWARE)
    attention: Literal["auto", "xla", "cudnn", "splash"] = _key("auto", tags=Is.FREE | Is.HARDWARE)
    remat: bool = _key(False, tags=Is.FREE)
    scan_layers: bool | None = _key(None, tags=Is.FREE | Is.HARDWARE)  # None is `auto`.
    attention_dropout: float | None = _key(None, 0, 0.99, tags=Is.TRAINING)
    speaker_method: Literal["target", "three_segments", "roles", "trees_only"] = "target"
    spell_speakers: bool = _key(False, tags=Is.WORDING)
    answer_with: Literal["text", "letter"] = _key("text", tags=Is.WORDING)
    shots: int = _key(0, 0, 1000, tags=Is.WORDING)
    shots_from: str = _key("", tags=Is.WORDING)
    dialogue_tokens: int = _key(0, tags=Is.READING)
    frozen_dtype: Literal["auto", "int8"] = _key("auto", tags=Is.READING)
    share_dialogue: bool = True
    table_dropout: bool = _key(False, tags=Is.TRAINING)

    @property
    def attention_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout


@dataclass(slots=True)
class ReaderConfig:
    hidden: int = _key(128, 1)
    hops: int = _key(1, 1)
    dropout: float = _key(0.2, 0, 0.99, tags=Is.TRAINING)
    max_words: int = _key(200_000, 1, tags=Is.TRAINING)
    start: Literal["random", "matching"] = _key("matching", tags=Is.TRAINING)
    vector_scale: float = _key(0.4, 1e-9, tags=Is.TRAINING)
    freeze_vectors: bool = _key(True, tags=Is.TRAINING)


@dataclass(slots=True)
class BoostingConfig:
    rounds: int = _key(1500, 1)
    leaves: int = _key(8, 2, 2**16)
    learning_rate: float = _key(0.03, 1e-9)
    random_thresholds: bool = True


@dataclass(slots=True)
class KnowledgeConfig:
    """An empty source leaves out the features that need it."""

    vectors: str = _key("sentence-transformers/all-MiniLM-L6-v2", tags=Is.TRAINING)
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
    seed: int = _key(0, 0, 2**31 - 1)
    epochs: int = _key(10, 1, tags=Is.FREE)
    max_steps: int = _key(0, tags=Is.FREE)
    rows: int = _key(2, 1, tags=Is.READING)
    row_length: int = _key(512, 16, tags=Is.READING)
    accumulation: int = _key(1, 1, tags=Is.FREE)
    optimizer: Literal["adamw", "adamax", "sgd"] = "adamw"
    learning_rate: float = _key(6.25e-5)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    schedule_steps: int = _key(0)
    warmup: float = _key(0.002, 0, 1)
    weight_decay: float = _key(0.01)
    clip_norm: float = _key(1.0)
    eval_every: int = _key(0)
    eval_questions: int = _key(0)
    patience: int = _key(0, tags=Is.FREE)
    checkpoint_every: int = _key(200, tags=Is.FREE)
    keep_checkpoints: int = _key(2, 1, tags=Is.FREE)
    init_from: str = ""
    profile_from: int = _key(0, tags=Is.FREE)
    profile_steps: int = _key(3, 1, tags=Is.FREE)
    min_rows: int = _key(1, 1, tags=Is.HARDWARE)
    mix: str = _key("", tags=Is.DATA)
    data_share: float = _key(1.0, 1e-9, 1, tags=Is.DATA)
    drop_overlap: bool = _key(False, tags=Is.DATA)
    keep_mixed_overlap: bool = _key(False, tags=Is.DATA)
    teacher: str = ""
    teacher_weight: float = _key(0.5, 0, 1)
    shuffle_options: bool = False
    deterministic: bool = _key(False, tags=Is.FREE | Is.HARDWARE)

    def __setattr__(self, name: str, value: Any) -> None:
        """`max_steps` would overrule the epochs that a config file sets on top of it."""
        object.__setattr__(self, name, value)
        if name == "epochs":
            self.max_steps = 0


@dataclass(slots=True)
class MeshConfig:
    data: int = _key(-1, -1, tags=Is.FREE | Is.HARDWARE)
    fsdp: int = _key(1, -1, tags=Is.FREE | Is.HARDWARE)
    tensor: int = _key(1, -1, tags=Is.FREE | Is.HARDWARE)


@dataclass(slots=True)
class Config:
    system: str = "decoder"
    name: str = _key("", tags=Is.FREE | Is.READING)
    hide_dialogue: bool = _key(False, tags=Is.READING)
    model: ModelConfig = field(default_factory=ModelConfig)
    reader: ReaderConfig = field(default_factory=ReaderConfig)
    boosting: BoostingConfig = field(default_factory=BoostingConfig)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    knowledge: KnowledgeConfig = field(default_factory=KnowledgeConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    mesh: MeshConfig = field(default_factory=MeshConfig)
    rotate_options: bool = _key(False, tags=Is.READING)
    plugins: str = ""
    plugin_keys: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        """The value of a dotted key, which is how a plug-in reads its own."""
        return flatten(self)[key]

    def added(self, table: str) -> dict[str, Any]:
        """What this config's plug-ins add to one of the tables of `Plugin`."""
        return plugin_files.added(self.plugins, table)


def _settings(section: Any, prefix: str = "") -> dict[str, tuple[Any, dataclasses.Field]]:
    """Maps each built-in dotted key to the section that holds it, and its field."""
    found: dict[str, tuple[Any, dataclasses.Field]] = {}
    for setting in dataclasses.fields(section):
        value = getattr(section, setting.name)
        if dataclasses.is_dataclass(value):
            found |= _settings(value, f"{prefix}{setting.name}.")
        elif setting.name != "plugin_keys":
            found[prefix + setting.name] = section, setting
    return found


def tagged(tags: Is) -> list[str]:
    """The keys that have any of these tags."""
    fields = _settings(Config()).items()
    return [key for key, (_, each) in fields if tags & (each.metadata.get("tags") or Is(0))]


def flatten(config: Config) -> dict[str, Any]:
    own = {key: getattr(owner, each.name) for key, (owner, each) in _settings(config).items()}
    return own | config.plugin_keys


def unflatten(values: Mapping[str, Any]) -> Config:
    """A checked config from dotted keys. Values may be text, as on a command line."""
    config = Config(plugins=plugin_files.key_for(plugin_files.named(values.get("plugins", ""))))
    settings = _settings(config)
    config.plugin_keys = {k: v for k, v in config.added("keys").items() if k not in settings}
    sections = {key.partition(".")[0] for key in settings}
    for key, default in config.plugin_keys.items():
        if key.partition(".")[0] in sections:  # A plug-in's typo must not pass for a new key.
            raise unknown_name("config key", key, settings)
        if type(default) not in (str, bool, int, float):
            raise UserError(f"The plug-in's key {key} must be text, a number, or true or false.")
    for key, value in sorted(values.items()):  # So `train.max_steps` follows `train.epochs`.
        if key in config.plugin_keys:
            config.plugin_keys[key] = _checked(key, value, type(config.plugin_keys[key]), {})
        elif key not in settings:
            raise unknown_name("config key", key, flatten(config))
        elif key != "plugins":
            owner, setting = settings[key]
            setattr(owner, setting.name, _checked(key, value, setting.type, setting.metadata))
    return config


def _checked(key: str, value: Any, kind: Any, bounds: Mapping[str, Any]) -> Any:
    text = str(value)
    if get_origin(kind) is Literal:
        if text not in get_args(kind):
            raise unknown_name(key, text, get_args(kind))
        return text
    if kind is str:
        return text
    if type(None) in get_args(kind):
        if text.lower() in ("none", "auto"):
            return None
        kind = get_args(kind)[0]
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise UserError(f"config.{key} must be true or false, not '{text}'.")
        return text.lower() in ("true", "1")
    low, high = bounds.get("low", -math.inf), bounds.get("high", math.inf)
    try:
        number = int(text) if kind is int else float(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high or abs(number) == math.inf:
        wanted = "a whole number" if kind is int else "a number"
        if bounds:
            wanted += f" of {low} or more" if high == math.inf else f" from {low} to {high}"
        raise UserError(f"config.{key} must be {wanted}, not '{text}'.")
    return number


def config_names() -> list[str]:
    package = import_module("dream_jax.configs")
    return sorted(each.name for each in pkgutil.iter_modules(package.__path__))


def load_config(
    name_or_file: str,
    overrides: Mapping[str, Any] | None = None,
    plugins: plugin_files.Files = (),
) -> Config:
    """A built-in config or a Python file's `get_config()`, then plug-ins, then dotted overrides."""
    if name_or_file in config_names():
        config = import_module(f"dream_jax.configs.{name_or_file}").get_config()
    elif Path(name_or_file).is_file():
        config = plugin_files.run_file(name_or_file, lambda names: names.get("get_config", dict)())
    elif name_or_file.endswith(".py"):
        raise UserError(f"There is no config file {name_or_file}.")
    else:
        raise unknown_name("config", name_or_file, config_names())
    if not isinstance(config, Config):
        raise UserError(f"{name_or_file} must define get_config(), which returns a Config.")
    settings = with_plugins(config, plugins) | {"name": Path(name_or_file).stem}
    config = overridden(settings, overrides or {})
    effects.check_effect(chosen_keys(overrides or {}), [flatten(config)])
    return config


def overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """A number of epochs takes the place of the number of steps that the settings had."""
    length = {"train.max_steps": 0} if "train.epochs" in overrides else {}
    named = f"{settings['plugins']},{overrides.get('plugins', '')}"  # flags.txt names no watcher.
    return unflatten({**settings, **length, **overrides, "plugins": named})


def chosen_keys(overrides: Mapping[str, Any]) -> list[str]:
    """None if these list a whole config, as flags.txt does, with the keys of every system."""
    is_whole = all(any(key.startswith(each) for key in overrides) for each in effects.SECTIONS)
    return [] if is_whole else list(overrides)


def with_plugins(config: Config, files: plugin_files.Files) -> dict[str, Any]:
    """The config's dotted keys, once these plug-ins have been loaded and have set theirs."""
    new = plugin_files.load(files)
    settings = flatten(config) | plugin_files.added(new, "keys")
    return settings | {"plugins": f"{config.plugins},{new}"}
