"""What a result depends on, and the one answer to whether two are of the same experiment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dream_jax import plugins
from dream_jax.config import Config, flatten, why_ignored
from dream_jax.storage import migrations

DATA = "data"  # For `ignoring`: every split.
SEED = "train.seed"
COLUMNS = "other columns'"  # Among the data's hashes, that of `Question.extra`.


@dataclass(frozen=True)
class Experiment:
    """A hash that a result's format did not record is absent, and so differs from none."""

    settings: Mapping[str, Any]  # Every key. `plugins` holds the hash of each plug-in.
    data: Mapping[str, str] = field(default_factory=dict)  # The hash of each split trained with.
    resources: Mapping[str, str] = field(default_factory=dict)  # By the key that names the file.

    @classmethod
    def of(cls, config: Config, **hashes: Mapping[str, str]) -> "Experiment":
        named = plugins.without_watchers(config.plugins)
        return cls(flatten(config) | {"plugins": named}, **hashes)

    @classmethod
    def read(cls, record: Mapping[str, Any]) -> "Experiment":
        """From what run.json, a checkpoint's info or metrics.json holds. It runs no plug-in."""
        settings = migrations.settings(record["config"])
        settings["plugins"] = plugins.without_watchers(settings["plugins"])
        return cls(settings, **migrations.inputs(record))

    def to_json(self) -> dict[str, Any]:
        """The entries that `read` reads."""
        inputs = {"data": dict(self.data), "resources": dict(self.resources)}
        return {"inputs": inputs, "config": dict(self.settings)}


def differences(
    before: Experiment, now: Experiment, ignoring: Collection[str] = ()
) -> dict[str, str]:
    """A phrase for each thing that differs, by its name. Keys that have no effect never do.

    A key is its own name. The others are `DATA`, and `content(KEY)` for the file that a key names.
    """
    found = {}
    both = before.settings, now.settings
    for key in {**before.settings, **now.settings}:
        old, new = (each.get(key) for each in both)
        if old != new and not why_ignored(key, before.settings):
            found[key] = f"config.{key} was {old!r} and is now {new!r}"
    if "plugins" in found and (edited := plugins.edited(*(each["plugins"] for each in both))):
        found["plugins"] = f"the plug-in {' and '.join(edited)} has been edited"

    splits = {**before.data, **now.data} if before.data and now.data else {}
    if COLUMNS not in before.data:
        splits.pop(COLUMNS, None)
    if SEED in found and before.settings["train.data_share"] < 1:
        for name in ("non-overlapping", COLUMNS):  # These are of the share that the seed draws.
            splits.pop(name, None)
    if changed := [name for name in splits if before.data.get(name) != now.data.get(name)]:
        found[DATA] = "; ".join(f"the {name} data has changed" for name in changed)
    if before.data and before.data == now.data:  # Whatever it had left out would show there.
        found.pop("train.keep_mixed_overlap", None)

    for name, digest in now.resources.items():
        if before.resources.get(name, digest) != digest:
            key = name.split()[0]  # A key may have further hashes, each with a word after it.
            found[content(key)] = f"what config.{key} names has other content"
    if content("plugins") in found:
        found[content("plugins")] = "a file that a plug-in imports has been edited"
    return {name: phrase for name, phrase in found.items() if name not in ignoring}


def setting_of(config: Config) -> dict[str, Any]:
    """What runs share that differ only in their seed and rate."""
    return flatten(config) | dict.fromkeys(["name", SEED, "train.learning_rate"])


def content(key: str) -> str:
    return f"content of {key}"
