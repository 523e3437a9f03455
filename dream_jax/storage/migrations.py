"""What older run formats meant. It is filled in on reading, so today's defaults are free."""

from collections.abc import Mapping
from typing import Any

from dream_jax.config import config_names

FORMAT_VERSION = 4

# The keys that earlier runs may lack, each with the value that gives what those runs did.
_MEANT = {
    "model.likelihood_init": 0.4,
    "model.attention_dropout": None,
    "model.speaker_method": "target",
    "model.spell_speakers": False,
    "model.answer_with": "text",
    "model.shots": 0,
    "model.shots_from": "",
    "boosting.random_thresholds": False,
    "train.min_rows": 1,
    "train.mix": "",
    "train.data_share": 1.0,
    "train.drop_overlap": False,
    "train.shuffle_options": False,
    "train.deterministic": False,
    "rotate_options": False,
    "plugins": "",
    "model.dialogue_tokens": 0,
    "model.frozen_dtype": "auto",
    "model.share_dialogue": True,
    "model.table_dropout": False,
    "reader.start": "random",
    "reader.vector_scale": 0.4,
    "reader.freeze_vectors": False,
    "train.keep_mixed_overlap": True,
    "train.teacher": "",
    "train.teacher_weight": 0.5,
    "train.checkpoint_minutes": 0.0,
    "train.objective": "plain",
    "model.adapter": "lora",
}


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Every key of a config that any release stored: in a run, its flags.txt or predictions."""
    found = {**stored} | {key: value for key, value in _MEANT.items() if key not in stored}
    if "name" in found and "base" not in found:  # The config's name stood in for a given one.
        found["base"] = found["name"]
        found["name"] = "" if found["name"] in config_names() else found["name"]
    return found


def inputs(record: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Formats 1 and 2 kept the data's hashes in run.json, and some resources' in metrics.json."""
    found = record.get("inputs", {"data": record.get("data_hashes", {}), "resources": {}})
    used = (each for each in record.get("resources", {}).items() if isinstance(each[1], dict))
    hashes = {f"knowledge.{name}": origin["sha256"] for name, origin in used if "sha256" in origin}
    return found | {"resources": hashes | found["resources"]}
