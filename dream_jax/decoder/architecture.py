"""A decoder's traits, which are all that the model knows of its family."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from dream_jax.errors import UserError


class Reach(NamedTuple):
    """How one layer's attention sees positions."""

    rope_frequencies: tuple[float, ...] = ()  # Empty is no rotation.
    window: int = 0  # A token sees this many of its path's last tokens, with itself. 0 is all.


class TensorNames(NamedTuple):
    """Hugging Face's names for a family's modules, each with ours."""

    prefix: str  # Of all but lm_head. A file may leave it out.
    tables: Mapping[str, str]
    final_norm: str
    blocks: str
    block: Mapping[str, str]  # Several of ours, with spaces between, lie side by side in one.
    transposed: bool  # Matrices are stored as (out, in). Flax's are (in, out).


@dataclass(frozen=True)
class Architecture:
    names: TensorNames = field(compare=False, repr=False)
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int
    context: int
    norm_epsilon: float
    tied: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    reaches: tuple[Reach, ...]  # One for each layer.
    learned_positions: bool = False
    norm: Literal["layer", "rms"] = "rms"
    norm_offset: float = 0.0  # Added to each norm's stored gain.
    # Around attention and the MLP, f: x + f(norm(x)), x + norm(f(x)), x + norm(f(norm(x))), or
    # norm(x + f(x)), which alone has no final norm.
    norm_placement: Literal["before", "after", "both", "after_sum"] = "before"
    query_key_norm: Literal["none", "each_head", "all_heads"] = "none"
    activation: Literal["silu", "gelu_tanh"] = "silu"
    gated_mlp: bool = True
    embedding_scale: float = 1.0
    attention_scale: float | None = None  # None is head_size ** -0.5.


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
