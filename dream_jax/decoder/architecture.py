"""The shape of a decoder, read from a Hugging Face config.json."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dream_jax.errors import UserError

GPT_FAMILIES = ("gpt2", "openai-gpt")
LLAMA_FAMILIES = ("llama", "qwen2", "qwen3")


class Reach(NamedTuple):
    """How one layer's attention sees positions."""

    rope_frequencies: tuple[float, ...] = ()  # Empty is no rotation.
    window: int = 0  # A token sees this many of its path's last tokens, with itself. 0 is all.


@dataclass(frozen=True)
class Architecture:
    family: str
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

    @property
    def is_gpt(self) -> bool:
        """Learned positions, LayerNorm and GELU, against rotary ones, RMSNorm and SwiGLU."""
        return self.family in GPT_FAMILIES


def read_architecture(config: dict[str, Any], name: str) -> Architecture:
    family = config.get("model_type")
    try:
        if family in GPT_FAMILIES:
            return _gpt(config)
        if family in LLAMA_FAMILIES:
            return _llama(config)
        raise UserError(
            f"the architecture '{family}' is not supported. "
            f"Use one of: {', '.join(GPT_FAMILIES + LLAMA_FAMILIES)}."
        )
    except KeyError as error:
        raise UserError(f"{name}: config.json has no {error}.") from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _require(config: dict[str, Any], **supported: Any) -> None:
    """Refuses the settings that would leave the model running, but wrong."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise UserError(f"{key}={config[key]!r} is not supported, only {value!r}.")


def _gpt(config: dict[str, Any]) -> Architecture:
    # Both activation names mean GELU's tanh form.
    _require(config, activation_function="gelu_new", afn="gelu")
    _require(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
    width, heads = config["n_embd"], config["n_head"]
    return Architecture(
        family=config["model_type"],
        layers=config["n_layer"],
        width=width,
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        mlp_width=config.get("n_inner") or 4 * width,
        vocabulary=config["vocab_size"],
        context=config["n_positions"],
        norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
        tied=config.get("tie_word_embeddings", True),
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        reaches=(Reach(),) * config["n_layer"],
        learned_positions=True,
        norm="layer",
        norm_placement="after_sum" if config["model_type"] == "openai-gpt" else "before",
        activation="gelu_tanh",
        gated_mlp=False,
    )


def _llama(config: dict[str, Any]) -> Architecture:
    _require(config, hidden_act="silu", use_sliding_window=False, quantization_config=None)
    if set(config.get("layer_types") or []) - {"full_attention"}:
        raise UserError("layers with sliding-window attention are not supported.")
    family, heads = config["model_type"], config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    attention_bias = config.get("attention_bias", False)
    return Architecture(
        family=family,
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        mlp_width=config["intermediate_size"],
        vocabulary=config["vocab_size"],
        context=config["max_position_embeddings"],
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        qkv_bias=attention_bias or family == "qwen2",  # Qwen2's config has no key for it.
        output_bias=attention_bias and family != "qwen2",
        mlp_bias=config.get("mlp_bias", False),
        reaches=(Reach(_rope_frequencies(config, head_size)),) * config["num_hidden_layers"],
        query_key_norm="each_head" if family == "qwen3" else "none",
    )


def _rope_frequencies(config: dict[str, Any], head_size: int) -> tuple[float, ...]:
    # transformers 4 spreads these settings over the config; version 5 nests them all.
    rope = config | (config.get("rope_scaling") or {}) | (config.get("rope_parameters") or {})
    _require(rope, partial_rotary_factor=1)
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        cycles = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.clip((cycles - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif kind != "default":
        raise UserError(f"the rope type '{kind}' is not supported, only 'default' and 'llama3'.")
    return tuple(frequencies.tolist())
