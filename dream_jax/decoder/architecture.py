"""Reads how far each layer of a decoder reaches from config.json: its rotation and its window."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dream_jax.errors import UserError
from dream_jax.transformer.traits import Reach


def require(config: Mapping[str, Any], **supported: Any) -> None:
    """Refuses the settings that would leave the model running, but wrong."""
    for key, value in supported.items():
        if config.get(key) not in (None, value):
            raise UserError(f"{key}={config[key]!r} is not supported, only {value!r}.")


def rope_frequencies(config: Mapping[str, Any]) -> tuple[float, ...]:
    # transformers 4 spreads these settings over the config; version 5 nests them all.
    rope = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    require(rope, partial_rotary_factor=1, full_attention=None)
    size = head_size(config)
    frequencies = float(rope["rope_theta"]) ** -(np.arange(0, size, 2) / size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        trained = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
        kept = np.clip((trained * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif kind == "linear":
        frequencies /= rope["factor"]
    elif kind != "default":
        raise UserError(f"the rope type '{kind}' is not supported, only default, linear, llama3.")
    return tuple(frequencies.tolist())


def head_size(config: Mapping[str, Any]) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def windows(config: Mapping[str, Any], slides: list[bool]) -> list[int]:
    """Each layer's window. `slides` says which layers have one, unless the config lists them."""
    kinds = config.get("layer_types") or [
        "sliding_attention" if each else "full_attention" for each in slides
    ]
    if len(kinds) != len(slides) or set(kinds) - {"full_attention", "sliding_attention"}:
        raise UserError("layer_types must give each layer full_attention or sliding_attention.")
    return [(config["sliding_window"] or 0) * (kind == "sliding_attention") for kind in kinds]


def rotating_alike(config: Mapping[str, Any], slides: list[bool]) -> list[Reach]:
    """Each layer's reach, where only the windows differ."""
    return [Reach(rope_frequencies(config), window) for window in windows(config, slides)]
