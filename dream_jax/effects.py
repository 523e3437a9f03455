"""Which keys a config ignores, so that none is given in vain or tells two equal runs apart."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dream_jax.errors import UserError

Settings = Mapping[str, Any]  # Every dotted key of a config.

# The keys that each built-in system reads, by how they begin. A plug-in's system may read any.
_OF_DATA: tuple[str, ...] = ("train.seed", "train.mix", "train.data_share", "train.drop_overlap")
_OF_DATA += ("train.keep_mixed_overlap", "train.shuffle_options")
_OF_READERS = ("reader.", "knowledge.vectors", "train.", "mesh.")
_READ_BY = {
    **dict.fromkeys(["random", "wm", "sw", "dsw"], _OF_DATA),
    "dswpp": (*_OF_DATA, "features.speakers", "features.vectors", "knowledge.vectors"),
    "gbdtpp": (*_OF_DATA, "features.", "knowledge.", "boosting."),
    **dict.fromkeys(["sar", "gar", "comatch"], _OF_READERS),
    "decoder": ("model.", "train.", "mesh."),
}
SECTIONS = ("model.", "reader.", "boosting.", "features.", "knowledge.", "train.", "mesh.")

# Each of these does nothing unless another key has a value that passes this test.
_NEEDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "model.length_normalisation": ("model.score", "likelihood".__eq__),
    "model.likelihood_init": ("model.score", "likelihood".__eq__),
    "model.lora_alpha": ("model.lora_rank", bool),
    "model.speaker_method": ("model.speaker_embedding", bool),
    "model.shots_from": ("model.shots", bool),
    "model.table_dropout": ("model.dropout", bool),
    "reader.hops": ("system", "gar".__eq__),
    "reader.freeze_vectors": ("system", "comatch".__ne__),
    "features.vectors": ("knowledge.vectors", bool),
    "features.relations": ("knowledge.conceptnet", bool),
    "features.pmi": ("knowledge.corpus", bool),
    "train.epochs": ("train.max_steps", lambda steps: not steps),
    "train.profile_steps": ("train.profile_from", bool),
    "train.teacher_weight": ("train.teacher", bool),
    "train.keep_mixed_overlap": ("train.mix", bool),
}

# What scoring reads of the `train` keys: the batch's shape, and what draws guesses and shots.
_OF_SCORING = {"rows", "row_length", "accumulation", "min_rows", "deterministic"}
_OF_SCORING |= {"seed", "drop_overlap"}
_OF_TRAINING = {"model.lm_weight", "model.remat"}
_OF_TRAINING |= {"model.dropout", "model.attention_dropout", "model.table_dropout"}


def why_ignored(key: str, settings: Settings, training: bool = True) -> str | None:
    """None if the key takes effect."""
    section, _, name = key.partition(".")
    if not training and (key in _OF_TRAINING or (section == "train" and name not in _OF_SCORING)):
        return "nothing is trained"
    if (system := settings["system"]) in _READ_BY:
        if key.startswith(SECTIONS) and not key.startswith(_READ_BY[system]):
            return f"the system {system} does not read it"
    elif not key.startswith("train."):
        return None
    if key in _NEEDS and not _NEEDS[key][1](settings.get(other := _NEEDS[key][0])):
        return f"config.{other} is {settings.get(other)!r}"
    return None


def check_effect(keys: Iterable[str], configs: Sequence[Settings], training: bool = True) -> None:
    """Refuses a key that every one of these configs ignores."""
    for key in keys:
        if all(reasons := [why_ignored(key, each, training) for each in configs]):
            raise UserError(
                f"config.{key} would have no effect, since {reasons[0]}. Leave that key out."
            )
