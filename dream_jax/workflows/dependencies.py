"""Hashes the outside files that a config names, without building its model."""

import dataclasses
from collections.abc import Mapping

from dream_jax import effects
from dream_jax.config import Config, flatten
from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError
from dream_jax.knowledge import cache, resources
from dream_jax.storage import files, hub, runs
from dream_jax.storage.experiment import Experiment
from dream_jax.systems import Neural, kind_of


def experiment_of(
    config: Config, data: Mapping[str, str] | None = None, missing_ok: bool = False
) -> Experiment:
    """`data` is the training data's hashes. A run that has begun may have lost its other files."""
    settings, hashes = flatten(config), {}
    for key in _keys_of_files(config):
        if settings[key] and not effects.why_ignored(key, settings):
            try:
                hashes[key] = _hash(key, config)
            except UserError:
                if not missing_ok:
                    raise
    return Experiment.of(config, data=data or {}, resources=hashes)


def scored_experiment(config: Config, checkpoint: runs.Checkpoint | None) -> Experiment:
    """What a system's answers depend on. `config` is the one that it is scored with."""
    if not checkpoint:
        return experiment_of(config)
    return dataclasses.replace(checkpoint.experiment, settings=Experiment.of(config).settings)


def _keys_of_files(config: Config) -> list[str]:
    if not isinstance(kind := kind_of(config), Neural):
        return [f"knowledge.{name}" for name in resources.wanted(config, kind.knowledge).values()]
    own = ["model.backbone", "model.shots_from", "knowledge.vectors"]
    return ["train.init_from", *own * (config.system not in config.added("systems"))]


def _hash(key: str, config: Config) -> str:
    source = config[key]
    if key == "train.init_from":
        return str(runs.find_checkpoint(source).info.get("checksums"))
    if key == "model.shots_from":
        splits = sources.available_splits(source) or ["train"]  # No shot recurs in dev or test.
        return ",".join(data_hash(sources.load_questions(source, each)) for each in splits)
    if key == "model.backbone":
        return _backbone_hash(config)
    if key == "knowledge.vectors":
        from dream_jax.knowledge.vectors import source_files

        return cache.content_hash(source_files(source))
    return cache.content_hash([cache.source_file(source, key.removeprefix("knowledge."))])


def _backbone_hash(config: Config) -> str:
    from dream_jax.prompting.backbone import BUILT_IN, weights_hash  # Slow to import.

    name, pretrained = config.model.backbone, config.model.pretrained
    if name in BUILT_IN:
        return name
    model = hub.find_model(name, config.model.revision, weights=pretrained)
    small = (model.folder / each for each in ("config.json", "tokenizer.json"))
    hashes = [files.sha256(path) for path in small if path.exists()]
    return ",".join([*hashes, weights_hash(model)] if pretrained else hashes)
