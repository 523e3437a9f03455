"""Finds a checkpoint's backbone under another name, such as a copy in another folder."""

from typing import Any

from dream_jax.config import Config
from dream_jax.errors import UserError
from dream_jax.prompting.backbone import Backbone, load_backbone
from dream_jax.storage import files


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
