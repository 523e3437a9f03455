"""What older run formats meant. It is filled in on reading, so today's defaults are free."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 3

# The keys that a format's runs may lack, each with the value that gives what those runs did.
_FORMAT_1 = {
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
}
_FORMAT_2 = {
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
}


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Every key of a config that any release stored, in a run, a checkpoint or predictions."""
    return {**stored} | {k: x for k, x in (_FORMAT_1 | _FORMAT_2).items() if k not in stored}


def inputs(record: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Formats 1 and 2 kept the data's hashes in run.json, and some resources' in metrics.json."""
    found = record.get("inputs", {"data": record.get("data_hashes", {}), "resources": {}})
    used = (each for each in record.get("resources", {}).items() if isinstance(each[1], dict))
    hashes = {f"knowledge.{name}": origin["sha256"] for name, origin in used if "sha256" in origin}
    return found | {"resources": hashes | found["resources"]}
