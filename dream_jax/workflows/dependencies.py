"""All that a result depends on, found without building its model."""

import ast
import dataclasses
import functools
import hashlib
import importlib.util
import json
import os
import site
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dream_jax import plugins
from dream_jax.config import Config, flatten, why_ignored
from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.exposure import UNKNOWN, Exposure
from dream_jax.knowledge import cache, resources, vectors
from dream_jax.storage import files, hub, model_folder, runs
from dream_jax.storage.experiment import Experiment
from dream_jax.systems import Neural, kind_of

_PACKAGE = Path(__file__).parents[1]
_EXPORT = "model.backbone export"  # Among the hashes, if it is a model that we trained.


def experiment_of(
    config: Config, data: Mapping[str, str] | None = None, missing_ok: bool = False
) -> Experiment:
    """`data` is the training data's hashes. A run that has begun may have lost its other files."""
    settings, hashes = flatten(config), dict[str, str]()
    for key in _keys_of_files(config):
        if settings[key] and not why_ignored(key, settings):
            try:
                hashes |= _hashes(key, config)
            except UserError:
                if not missing_ok:
                    raise
    if imported := _imports_of_plugins(plugins.without_watchers(config.plugins)):
        hashes["plugins"] = imported
    return Experiment.of(config, data=data or {}, resources=hashes)


def scored_experiment(config: Config, checkpoint: runs.Checkpoint | None) -> Experiment:
    """What a system's answers depend on. `config` is the one that it is scored with."""
    if not checkpoint:
        return experiment_of(config)
    return dataclasses.replace(checkpoint.experiment, settings=Experiment.of(config).settings)


def exposure_of(experiment: Experiment, checkpoint: runs.Checkpoint | None = None) -> Exposure:
    """What a system has trained on. An export keeps no record of that."""
    if checkpoint:
        return Exposure.read(checkpoint.path)
    return UNKNOWN if _EXPORT in experiment.resources else Exposure()


def fingerprint(config: Config, checkpoint: runs.Checkpoint | None, *asked: Any) -> str:
    """Two scorings with one fingerprint give the same predictions. `asked` is what is scored."""
    experiment = scored_experiment(config, checkpoint)
    settings = experiment.settings
    read = {
        key: value
        for key, value in settings.items()
        if key != "name" and not why_ignored(key, settings, training=False)
    }
    weights = checkpoint and [checkpoint.info, files.sha256(checkpoint.path / runs.MODEL_FILE)]
    named_by_plugins = [x for x in map(str, config.plugin_keys.values()) if os.path.isfile(x)]
    code = _package_hash(), _imports_of_plugins(settings["plugins"])
    everything = [read, experiment.resources, weights, _hash_of(named_by_plugins), code, asked]
    return hashlib.sha256(json.dumps(everything).encode()).hexdigest()[:32]


def _hash_of(paths: Iterable[files.PathLike]) -> str:
    """Of their contents, wherever they lie. It is empty if there are none."""
    hashes = "".join(sorted(files.sha256(files.as_path(path)) for path in paths))
    return hashes and hashlib.sha256(hashes.encode()).hexdigest()


@functools.cache
def _package_hash() -> str:
    """A researcher who edits the package leaves its version as it was."""
    return _hash_of(_PACKAGE.rglob("*.py"))


@functools.cache  # Python too reads a module once, however it is edited later.
def _imports_of_plugins(key: str) -> str:
    """The hash of the user's own modules that these plug-ins import, directly or not."""
    others = sys.prefix, sys.base_prefix, site.getusersitepackages(), _PACKAGE
    waiting, found = [each.path for each in plugins.named(key)], set[Path]()
    while waiting:
        for node in ast.walk(ast.parse((importer := waiting.pop()).read_bytes())):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            for name in names:
                own = _module_files(name.partition(".")[0], importer.parent, others) - found
                found |= own
                waiting += own
    return _hash_of(found)


def _module_files(name: str, beside: Path, others: Iterable[files.PathLike]) -> set[Path]:
    """A package counts whole. A module that is not on the path yet may lie beside its importer."""
    spec = name != "__main__" and importlib.util.find_spec(name)
    places = [f"{beside / name}.py"]
    if spec:
        places = list(spec.submodule_search_locations or [spec.origin or ""])
    own = (Path(x) for x in places if x and not any(map(Path(x).is_relative_to, others)))
    paths = (path for place in own for path in [place, *place.rglob("*")])
    return {path for path in paths if path.suffix == ".py" and path.is_file()}


def _keys_of_files(config: Config) -> list[str]:
    if not isinstance(kind := kind_of(config), Neural):
        return [f"knowledge.{name}" for name in resources.wanted(config, kind.knowledge).values()]
    if config.system in config.added("systems"):
        return ["train.init_from"]
    return ["train.init_from", "model.backbone", "model.shots_from", "knowledge.vectors"]


def _hashes(key: str, config: Config) -> dict[str, str]:
    source = config[key]
    if key == "model.backbone":
        return _backbone(config)
    if key == "train.init_from":
        return {key: str(runs.find_checkpoint(source).info.get("checksums"))}
    if key == "model.shots_from":
        splits = sources.available_splits(source) or ["train"]  # No shot recurs in dev or test.
        return {key: ",".join(data_hash(sources.load_questions(source, x)) for x in splits)}
    if key == "knowledge.vectors":
        return {key: cache.content_hash(vectors.source_files(source))}
    return {key: cache.content_hash([cache.source_file(source, key.removeprefix("knowledge."))])}


def _backbone(config: Config) -> dict[str, str]:
    from dream_jax.choice.backbone import BUILT_IN, weights_hash  # Slow to import.

    name, pretrained = config.model.backbone, config.model.pretrained
    if name in BUILT_IN:
        return {"model.backbone": name}
    model = hub.find_model(name, config.model.revision, weights=pretrained)
    small = (model.folder / each for each in ("config.json", "tokenizer.json"))
    hashes = [files.sha256(path) for path in small if path.exists()]
    found = {
        "model.backbone": ",".join([*hashes, weights_hash(model)] if pretrained else hashes),
        "model.backbone settings": _hash_of(model.small_files()),  # Older runs lack this one.
    }
    return found | ({_EXPORT: "yes"} if (model.folder / model_folder.RECORD).exists() else {})
