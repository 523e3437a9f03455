"""The resources that a system uses: from their sources, or from the copies in its checkpoint."""

from collections.abc import Sequence
from typing import Any

from dream_jax.config import Config
from dream_jax.knowledge import vectors
from dream_jax.knowledge.cache import Resource, cached, source_file
from dream_jax.storage.runs import Checkpoint

# Each feature group that needs a resource, and that resource's config key.
RESOURCE_OF_GROUP = {"vectors": "vectors", "relations": "conceptnet", "pmi": "corpus"}

Knowledge = dict[str, Resource]


def wanted(config: Config, groups: Sequence[str]) -> dict[str, str]:
    return {group: RESOURCE_OF_GROUP[group] for group in groups if getattr(config.features, group)}


def load(name: str, source: str) -> Resource:
    if name == "vectors":
        return vectors.load(source)
    from dream_jax.knowledge import counts  # SciPy is slow to import.

    path = source_file(source, name)
    read = counts.read_conceptnet if name == "conceptnet" else counts.read_corpus
    return cached(name, source, [path], lambda: read(path))


def from_sources(config: Config, groups: Sequence[str]) -> Knowledge:
    sources = {name: getattr(config.knowledge, name) for name in wanted(config, groups).values()}
    return {name: load(name, source) for name, source in sources.items() if source}


def from_checkpoint(checkpoint: Checkpoint) -> Knowledge:
    return {
        name: Resource.open(checkpoint.path / f"{name}.npz", origin)
        for name, origin in checkpoint.model()["resources"].items()
    }


def provenance(config: Config, groups: Sequence[str], knowledge: Knowledge) -> dict[str, Any]:
    """Names what was used, and the feature groups that went without."""
    return {
        "resources": {name: resource.origin for name, resource in knowledge.items()},
        "left_out": [
            group for group, name in wanted(config, groups).items() if name not in knowledge
        ],
    }
