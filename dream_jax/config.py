"""Every setting of an experiment, closed to unknown keys. docs/configs.md explains each.

A key is part of the recipe, which a run keeps for life, or of the runtime, which may change when
it resumes. A key that a config would ignore is refused, and tells no two runs apart.
"""

import dataclasses
import functools
import math
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from dream_jax import plugins as plugin_files
from dream_jax.errors import UserError, unknown_name

Settings = Mapping[str, Any]  # Values by their dotted keys.


def _recipe(default: Any, low: float = 0, high: float = math.inf, **more: Any) -> Any:
    """With `needs=KEY` it does nothing unless that key is set, or is among the values in `of`."""
    return field(default=default, metadata={"low": low, "high": high, **more})


_runtime = functools.partial(_recipe, runtime=True)


@dataclass(slots=True)
class ModelConfig:
    """The transformer, which is a decoder or an encoder."""

    backbone: str = "openai-community/gpt2"
    revision: str = ""
    pretrained: bool = True
    speaker_embedding: bool = True
    prompt: str = "tokens"
    list_options: bool = False
    score: Literal["head", "likelihood"] = "head"
    length_normalisation: Literal["none", "tokens", "characters"] = _recipe(
        "none", needs="model.score", of=["likelihood"]
    )
    likelihood_init: float = _recipe(0.15, 1e-9, needs="model.score", of=["likelihood"])
    head_scale: float = 32.0
    head_init: float = 0.0
    lm_weight: float = 2.0
    dropout: float = _recipe(0.1, 0, 0.99)
    lora_rank: int = 0
    lora_alpha: float = _recipe(16.0, needs="model.lora_rank")
    adapter: str = _recipe("lora", needs="model.lora_rank")
    frozen_layers: int = 0
    max_tokens: int = 0
    truncation: Literal["relevant", "start", "end"] = "relevant"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["auto", "xla", "cudnn", "splash"] = _runtime("auto")
    remat: bool = _runtime(False)
    scan_layers: bool | None = _runtime(None)  # None is `auto`.
    attention_dropout: float | None = _recipe(None, 0, 0.99)
    speaker_method: Literal["target", "three_segments", "roles", "trees_only"] = _recipe(
        "target", needs="model.speaker_embedding"
    )
    spell_speakers: bool = False
    answer_with: Literal["text", "letter"] = "text"
    shots: int = _recipe(0, 0, 1000)
    shots_from: str = _recipe("", needs="model.shots")
    dialogue_tokens: int = 0
    frozen_dtype: Literal["auto", "int8"] = "auto"
    share_dialogue: bool = True
    table_dropout: bool = _recipe(False, needs="model.dropout")

    @property
    def attention_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout


@dataclass(slots=True)
class ReaderConfig:
    hidden: int = _recipe(128, 1)
    hops: int = _recipe(1, 1, needs="system", of=["gar"])
    dropout: float = _recipe(0.2, 0, 0.99)
    max_words: int = _recipe(200_000, 1)
    start: Literal["random", "matching"] = "matching"
    vector_scale: float = _recipe(0.4, 1e-9)
    freeze_vectors: bool = _recipe(True, needs="system", of=["sar", "gar"])


@dataclass(slots=True)
class BoostingConfig:
    rounds: int = _recipe(1500, 1)
    leaves: int = _recipe(8, 2, 2**16)
    learning_rate: float = _recipe(0.03, 1e-9)
    random_thresholds: bool = True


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
    pmi: bool = _recipe(True, needs="knowledge.corpus")
    relations: bool = _recipe(True, needs="knowledge.conceptnet")
    vectors: bool = _recipe(True, needs="knowledge.vectors")


class Implied(int):
    """A value of `schedule_steps` that came with a length, and that the user did not choose."""


@dataclass(slots=True)
class TrainConfig:
    seed: int = _recipe(0, 0, 2**31 - 1)
    epochs: int = _runtime(10, 1, needs="train.max_steps", of=[0])
    max_steps: int = _runtime(0)
    rows: int = _recipe(2, 1)
    row_length: int = _recipe(512, 16)
    accumulation: int = _runtime(1, 1)
    objective: str = "plain"
    optimizer: str = "adamw"
    learning_rate: float = 6.25e-5
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    schedule_steps: int = 0
    warmup: float = _recipe(0.002, 0, 1)
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    eval_every: int = _recipe(0, -1)
    eval_questions: int = _recipe(0, needs="train.eval_every", of=range(2**31))
    patience: int = _runtime(0, needs="train.eval_every", of=range(2**31))
    checkpoint_minutes: float = _runtime(5.0)
    checkpoint_every: int = _runtime(0)
    keep_checkpoints: int = _runtime(2, 1)
    init_from: str = ""
    profile_from: int = _runtime(0)
    profile_steps: int = _runtime(3, 1, needs="train.profile_from")
    min_rows: int = _recipe(1, 1)
    mix: str = ""
    data_share: float = _recipe(1.0, 1e-9, 1)
    drop_overlap: bool = False
    keep_mixed_overlap: bool = _recipe(False, needs="train.mix")
    teacher: str = ""
    teacher_weight: float = _recipe(0.5, 0, 1, needs="train.teacher")
    shuffle_options: bool = False
    deterministic: bool = _runtime(False)

    def __setattr__(self, name: str, value: Any) -> None:
        """A length takes the place of the one before it, and of the schedule that came with it."""
        object.__setattr__(self, name, value)
        if name == "epochs":
            self.max_steps = 0
        if name == "max_steps" and isinstance(getattr(self, "schedule_steps", 0), Implied):
            self.schedule_steps = Implied(0)


@dataclass(slots=True)
class MeshConfig:
    data: int = _runtime(-1, -1)
    fsdp: int = _runtime(1, -1)
    tensor: int = _runtime(1, -1)


@dataclass(slots=True)
class Config:
    system: str = "decoder"
    name: str = _runtime("")
    hide_dialogue: bool = False
    model: ModelConfig = field(default_factory=ModelConfig)
    reader: ReaderConfig = field(default_factory=ReaderConfig)
    boosting: BoostingConfig = field(default_factory=BoostingConfig)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    knowledge: KnowledgeConfig = field(default_factory=KnowledgeConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    mesh: MeshConfig = field(default_factory=MeshConfig)
    rotate_options: bool = False
    base: str = _runtime("")
    plugins: str = ""
    plugin_keys: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        """The value of a dotted key, which is how a plug-in reads its own."""
        return flatten(self)[key]

    def added(self, table: str) -> dict[str, Any]:
        """What this config's plug-ins add to one of the tables of `Plugin`."""
        return plugin_files.added(self.plugins, table)


def _fields(section: Any, prefix: str = "") -> dict[str, dataclasses.Field]:
    found: dict[str, dataclasses.Field] = {}
    for each in dataclasses.fields(section):
        if dataclasses.is_dataclass(each.type):
            found |= _fields(each.type, f"{each.name}.")
        elif each.name != "plugin_keys":
            found[prefix + each.name] = each
    return found


KEYS = _fields(Config)
RUNTIME = tuple(key for key, each in KEYS.items() if "runtime" in each.metadata)

# These leave the weights alone, so a checkpoint may be scored with others. It keeps the first kind
# unless they are given, and chooses the second afresh for the devices at hand.
READING: tuple[str, ...] = ("name", "hide_dialogue", "rotate_options", "model.frozen_dtype")
READING += ("model.max_tokens", "model.dialogue_tokens", "model.truncation")
READING += ("train.rows", "train.row_length")
HARDWARE: tuple[str, ...] = ("model.dtype", "model.attention", "model.scan_layers")
HARDWARE += ("train.min_rows", "train.deterministic", "mesh.data", "mesh.fsdp", "mesh.tensor")

CLASSICAL = ("random", "wm", "sw", "dsw", "dswpp", "gbdtpp")  # Their defaults are their configs.

# The sections, or single keys, that each built-in system owns. A plug-in's system may read any.
_DATA: tuple[str, ...] = ("train.seed", "train.mix", "train.data_share", "train.drop_overlap")
_DATA += ("train.keep_mixed_overlap", "train.shuffle_options")
_OWNS = {
    **dict.fromkeys(["random", "wm", "sw", "dsw"], _DATA),
    "dswpp": (*_DATA, "features.speakers", "features.vectors", "knowledge.vectors"),
    "gbdtpp": (*_DATA, "features", "knowledge", "boosting"),
    **dict.fromkeys(["sar", "gar", "comatch"], ("reader", "knowledge.vectors", "train", "mesh")),
    "decoder": ("model", "train", "mesh"),
}


def why_ignored(key: str, settings: Settings, training: bool = True) -> str | None:
    """None if the key takes effect."""
    section, dot, _ = key.partition(".")
    if key == "base":
        return "it only records what --config named"
    if key not in KEYS or not dot:
        return None
    if not training and _is_only_for_training(key):
        return "nothing is trained"
    if (system := settings["system"]) not in _OWNS and section != "train":
        return None
    if system in _OWNS and not {key, section}.intersection(_OWNS[system]):
        return f"the system {system} does not read it"
    about = KEYS[key].metadata
    if "needs" in about:
        value = settings.get(about["needs"])
        if not (value in about["of"] if "of" in about else value):
            return f"config.{about['needs']} is {value!r}"
    return None


def _is_only_for_training(key: str) -> bool:
    if key.startswith("train."):  # Scoring has batches too, and draws guesses and shots.
        scoring = *READING, *HARDWARE, "train.accumulation", "train.seed", "train.drop_overlap"
        return key not in scoring
    return key.startswith("model.") and key.endswith(("dropout", "lm_weight", "remat"))


def check_effect(keys: Iterable[str], configs: Sequence[Settings], training: bool = True) -> None:
    """Refuses a key that every one of these configs ignores."""
    for key in keys:
        if all(reasons := [why_ignored(key, each, training) for each in configs]):
            raise UserError(
                f"config.{key} would have no effect, since {reasons[0]}. Leave that key out."
            )


def _section(config: Config, key: str) -> Any:
    return getattr(config, key.partition(".")[0]) if "." in key else config


def flatten(config: Config) -> dict[str, Any]:
    own = {key: getattr(_section(config, key), each.name) for key, each in KEYS.items()}
    return own | config.plugin_keys


def unflatten(*layers: Settings) -> Config:
    """A checked config from dotted keys, of which later layers win. Values may be text."""
    named = plugin_files.named(",".join(layer.get("plugins", "") for layer in layers))
    config = Config(plugins=plugin_files.key_for(named))
    config.plugin_keys = {k: v for k, v in config.added("keys").items() if k not in KEYS}
    sections = {key.partition(".")[0] for key in KEYS}
    for key, default in config.plugin_keys.items():
        if key.partition(".")[0] in sections:  # A plug-in's typo must not pass for a new key.
            raise unknown_name("config key", key, KEYS)
        if type(default) not in (str, bool, int, float):
            raise UserError(f"The plug-in's key {key} must be text, a number, or true or false.")
    # In order of name, so that `epochs`, `max_steps` and `schedule_steps` overrule one another.
    for key, value in (pair for layer in layers for pair in sorted(layer.items())):
        if key in config.plugin_keys:
            config.plugin_keys[key] = _checked(key, value, type(config.plugin_keys[key]), -math.inf)
        elif key not in KEYS:
            raise unknown_name("config key", key, flatten(config))
        elif key != "plugins":
            about = KEYS[key].metadata
            bounds = about.get("low", 0), about.get("high", math.inf)
            checked = _checked(key, value, KEYS[key].type, *bounds)
            setattr(_section(config, key), KEYS[key].name, checked)
    return config


def _checked(key: str, value: Any, kind: Any, low: float, high: float = math.inf) -> Any:
    if isinstance(value, Implied):
        return value
    text = str(value)
    if get_origin(kind) is Literal and text not in get_args(kind):
        raise unknown_name(key, text, get_args(kind))
    if get_origin(kind) is Literal or kind is str:
        return text
    if type(None) in get_args(kind):
        is_unset = text.lower() in ("none", "auto")
        return None if is_unset else _checked(key, text, get_args(kind)[0], low, high)
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise UserError(f"config.{key} must be true or false, not '{text}'.")
        return text.lower() in ("true", "1")
    try:
        number = kind(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high or abs(number) == math.inf:
        wanted = "a whole number" if kind is int else "a number"
        if low > -math.inf:
            wanted += f" of {low} or more" if high == math.inf else f" from {low} to {high}"
        raise UserError(f"config.{key} must be {wanted}, not '{text}'.")
    return number


def config_names() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent / "configs")])
    return sorted([*CLASSICAL, *(each.name for each in modules)])
