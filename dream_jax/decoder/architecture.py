"""Reads how far each layer of a decoder reaches from config.json: its rotation and its window."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dream_jax.errors import UserError
from dream_jax.transformer.traits import Reach

Settings = Mapping[str, Any]


def require(config: Settings, **supported: Any) -> None:
    """Refuses the settings that would leave the model running, but wrong."""
    for key, value in supported.items():
        if config.get(key) not in (None, value):
            raise UserError(f"{key}={config[key]!r} is not supported, only {value!r}.")


def rope_settings(config: Settings) -> Settings:
    """transformers 4 spreads these over the config. Version 5 nests them all."""
    return {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}


def rotating(config: Settings, window: int = 0, partly: bool = False) -> Reach:
    """A layer with rotary positions. `partly` is for a family that may rotate part of a head."""
    rope, size, gain = rope_settings(config), head_size(config), 1.0
    kind, share = rope.get("rope_type", rope.get("type", "default")), 1.0
    require(rope, full_attention=None)
    if partly or kind == "proportional":
        share = rope.get("partial_rotary_factor") or 1.0
    require(rope, partial_rotary_factor=share)
    size = int(size * share) if partly else size
    frequencies = float(rope["rope_theta"]) ** -(np.arange(0, size, 2) / size)
    trained = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
    require(config, original_max_position_embeddings=trained)
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((trained * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif kind == "yarn":
        slowing, gain = _yarn(rope, size, trained)
        frequencies *= slowing
    elif kind == "linear":
        frequencies /= rope["factor"]
    elif kind == "proportional" and not partly:
        frequencies[int(share * size // 2) :] = 0
        frequencies /= rope.get("factor", 1)
    elif kind != "default":
        raise UserError(f"the rope type '{kind}' is not supported.")
    return Reach(tuple(frequencies.tolist()), window, gain)


def _yarn(rope: Settings, size: int, trained: int) -> tuple[np.ndarray, float]:
    """Slows the pairs that turned few times in the trained context, and sharpens attention."""
    factor = rope["factor"]
    turns = np.array([rope.get("beta_fast") or 32, rope.get("beta_slow") or 1])
    low, high = size / 2 * np.log(trained / (2 * math.pi * turns)) / math.log(rope["rope_theta"])
    if rope.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, size - 1)
    slowed = np.clip((np.arange(size // 2) - low) / (high - low or 0.001), 0, 1)
    growth = 0.1 * math.log(max(factor, 1))
    gain = 1 + growth
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        gain = (1 + growth * rope["mscale"]) / (1 + growth * rope["mscale_all_dim"])
    return 1 - slowed + slowed / factor, rope.get("attention_factor") or gain


def rope_frequencies(config: Settings) -> tuple[float, ...]:
    if (reach := rotating(config)).rope_gain != 1:
        raise UserError("the rope type 'yarn' is not supported in this family.")
    return reach.rope_frequencies


def rotating_by_kind(config: Settings, window: int, near: float, far: float) -> Reach:
    """Where sliding and full layers have settings of their own, and by default these bases."""
    nested = config.get("rope_parameters") or {}
    own = nested.get("sliding_attention" if window else "full_attention") or {}
    rope = {"rope_theta": near if window else far, **(own or {"rope_type": "default"})}
    if not window:
        require(config.get("rope_scaling") or {}, truncate=True)  # transformers passes over these.
        require(own, truncate=True)
        rope |= config.get("rope_scaling") or {}
    return rotating({**config, "rope_scaling": rope}, window)


def head_size(config: Settings) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def layers_of_kind(config: Settings, kind: str, usual: list[bool]) -> list[bool]:
    """Which layers are of this kind, and not full attention: as listed, or else as `usual`."""
    kinds = config.get("layer_types") or [kind if each else "full_attention" for each in usual]
    if len(kinds) != len(usual) or set(kinds) - {"full_attention", kind}:
        raise UserError(f"layer_types must give each layer full_attention or {kind}.")
    return [each == kind for each in kinds]


def windows(config: Settings, slides: list[bool]) -> list[int]:
    """Each layer's window. `slides` says which layers have one, unless the config lists them."""
    size = config["sliding_window"] or 0
    return [size if each else 0 for each in layers_of_kind(config, "sliding_attention", slides)]
