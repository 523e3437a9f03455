"""Lets a run outlive a release that retunes its built-in config."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from dream_jax.config import Config, Is, flatten, load_config, tagged, unflatten

# The first release did not put its configs' fingerprints in run.json.
_FIRST_RELEASE = {
    "comatch": "562260c7",
    "cpu": "84cfaee6",
    "dsw": "ab49ee0f",
    "dswpp": "6b7a08f1",
    "ftlm": "53e91b0f",
    "ftlmpp": "0ccdeaf4",
    "ftlmpp_gpt1": "583982c1",
    "gar": "5ddc67bd",
    "gbdtpp": "1df294d9",
    "gpu": "ddd50b67",
    "pod": "b33f26ba",
    "quickstart": "04a96e8c",
    "random": "04577203",
    "sar": "f024ae30",
    "sw": "e136bad5",
    "tiny": "30e3c44c",
    "wm": "345a22f6",
}


def _recipe(config: Config) -> dict[str, Any]:
    """Without the keys that only say how a run uses the devices at hand."""
    of_devices = set(tagged(Is.FREE)) & set(tagged(Is.HARDWARE))
    return {key: value for key, value in flatten(config).items() if key not in of_devices}


def fingerprint(config: Config) -> str:
    """Changes when a config is retuned, and not when a release adds a key."""
    defaults, later = flatten(Config()), tagged(Is.LATER)
    recipe = _recipe(unflatten(flatten(config)))
    kept = {key: x for key, x in recipe.items() if key not in later or x != defaults[key]}
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:8]


def origin_of(record: Mapping[str, Any]) -> list[str] | None:
    """The name and fingerprint of the built-in config that a run began from, if it did."""
    name = record["config"]["name"]
    return record.get("origin", [name, _FIRST_RELEASE[name]] if name in _FIRST_RELEASE else None)


def origin_today(config: Config) -> list[str] | None:
    name = config.origin.base
    return [name, fingerprint(load_config(name))] if name else None


def retuned_keys(config: Config, record: Mapping[str, Any]) -> dict[str, Any]:
    """The run's own values, wherever today's built-in config has others and the user chose none."""
    then, now = origin_of(record), origin_today(config)
    if record["finished"] or not (then and now) or then[0] != now[0] or then == now:
        return {}
    built_in, own = flatten(load_config(config.origin.base)), flatten(unflatten(record["config"]))
    chosen = {*config.origin.given, "plugins"}
    return {
        key: own[key]
        for key, value in _recipe(config).items()
        if key in built_in and key not in chosen and built_in[key] == value != own[key]
    }
