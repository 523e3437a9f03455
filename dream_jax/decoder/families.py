"""One record for each family of models: how to read its config.json, and its tensors' names."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from dream_jax.decoder.architecture import (
    head_size,
    require,
    rope_frequencies,
    rotating_alike,
    windows,
)
from dream_jax.errors import UserError
from dream_jax.plugins import users_line
from dream_jax.transformer.traits import Architecture, Reach, TensorNames

Json = dict[str, Any]


class Family(NamedTuple):
    traits: Callable[[Json], Json]  # From config.json to the fields of `Architecture`.
    names: TensorNames
    defaults: Json  # What transformers gives the keys that config.json leaves out.
    mend_tokenizer: Callable[[Tokenizer], None] = lambda tokenizer: None  # Changes it in place.


def read_architecture(config: Json, name: str, families: Mapping[str, Family]) -> Architecture:
    try:
        if (kind := config["model_type"]) not in families:
            raise UserError(
                f"the architecture '{kind}' is not supported. Use one of {', '.join(families)}, "
                "or add its family with a plug-in."
            )
        require(config, quantization_config=None)
        family = families[kind]
        return Architecture(family.names, **family.traits(family.defaults | config))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"has a bad value ({error})"
        raise UserError(users_line(error) or f"{name}: config.json {cause}.") from None


def gpt2_traits(config: Json) -> Json:
    # Both activation names mean GELU's tanh form.
    require(config, activation_function="gelu_new", afn="gelu")
    require(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
    config = config | {own: config[usual] for usual, own in _GPT_KEYS.items() if usual in config}
    width, heads = config["n_embd"], config["n_head"]
    return {
        "layers": config["n_layer"],
        "width": width,
        "heads": heads,
        "kv_heads": heads,
        "head_size": width // heads,
        "mlp_width": config.get("n_inner") or 4 * width,
        "vocabulary": config["vocab_size"],
        "context": config["n_positions"],
        "norm_epsilon": config["layer_norm_epsilon"],
        "tied": config["tie_word_embeddings"],
        **dict.fromkeys(["qkv_bias", "output_bias", "mlp_bias", "learned_positions"], True),
        "reaches": (Reach(),) * config["n_layer"],
        "norm": "layer",
        "activation": "gelu_tanh",
        "gated_mlp": False,
    }


def llama_traits(config: Json, reaches: list[Reach] | None = None) -> Json:
    require(config, hidden_act="silu")
    layers = config["num_hidden_layers"]
    return {
        "layers": layers,
        "width": config["hidden_size"],
        "heads": config["num_attention_heads"],
        "kv_heads": config.get("num_key_value_heads") or config["num_attention_heads"],
        "head_size": head_size(config),
        "mlp_width": config["intermediate_size"],
        "vocabulary": config["vocab_size"],
        "context": config["max_position_embeddings"],
        "norm_epsilon": config["rms_norm_eps"],
        "tied": config["tie_word_embeddings"],
        **dict.fromkeys(["qkv_bias", "output_bias"], config.get("attention_bias", False)),
        "mlp_bias": config.get("mlp_bias", False),
        "reaches": tuple(reaches or [Reach(rope_frequencies(config))] * layers),
    }


def _windowed(config: Json, first: int) -> Json:
    """Llama, with a window in each layer from `first` on."""
    return llama_traits(config, rotating_alike(config, [n >= first for n in _layers(config)]))


def _layers(config: Json) -> range:
    return range(config["num_hidden_layers"])


def _qwen(config: Json) -> Json:
    window = config["sliding_window"] if config.get("use_sliding_window") else None
    return _windowed(config | {"sliding_window": window}, config["max_window_layers"])


def _smollm3(config: Json) -> Json:
    # Despite its name, no_rope_layers has a 1 for each layer that does rotate.
    interval, rope = config["no_rope_layer_interval"], rope_frequencies(config)
    listed = config.get("no_rope_layers") or [(n + 1) % interval for n in _layers(config)]
    rotates = [listed[n] for n in _layers(config)]
    slides = [bool(config.get("use_sliding_window")) and not each for each in rotates]
    pairs = zip(rotates, windows(config, slides), strict=True)
    return llama_traits(config, [Reach(rope if each else (), window) for each, window in pairs])


def _gemma3(config: Json) -> Json:
    require(config, hidden_activation="gelu_pytorch_tanh", use_bidirectional_attention=False)
    require(config, final_logit_softcapping=None, attn_logit_softcapping=None)
    nested = config.get("rope_parameters") or {}
    near = {"rope_theta": config["rope_local_base_freq"], **(nested.get("sliding_attention") or {})}
    far = {"rope_type": "default", **(nested.get("full_attention") or {})}
    if config.get("rope_scaling"):
        far = {"rope_theta": far.get("rope_theta", config["rope_theta"]), **config["rope_scaling"]}
    slides = [(n + 1) % config["sliding_window_pattern"] > 0 for n in _layers(config)]
    reaches = [
        Reach(rope_frequencies(config | {"rope_scaling": near if window else far}), window)
        for window in windows(config, slides)
    ]
    return llama_traits(config | {"hidden_act": None}, reaches) | {
        "norm_offset": 1.0,
        "norm_placement": "both",
        "query_key_norm": "each_head",
        "activation": "gelu_tanh",
        "embedding_scale": config["hidden_size"] ** 0.5,
        "attention_scale": config["query_pre_attn_scalar"] ** -0.5,
    }


def _gpt_names(tokens: str, positions: str) -> TensorNames:
    block = {
        "attn.c_attn": "attention.query attention.key attention.value",
        "attn.c_proj": "attention.output",
        "mlp.c_fc": "mlp.up",
        "mlp.c_proj": "mlp.down",
        "ln_1": "attention_norm",
        "ln_2": "mlp_norm",
    }
    tables = {tokens: "tokens", positions: "positions"}
    return TensorNames("transformer.", tables, "ln_f", "h", block, transposed=False)


def _llama_names(**norms: str) -> TensorNames:
    block = {
        **{f"self_attn.{x[0]}_proj": f"attention.{x}" for x in ("query", "key", "value", "output")},
        **{f"self_attn.{x[0]}_norm": f"attention.{x}_norm" for x in ("query", "key")},
        **{f"mlp.{x}_proj": f"mlp.{x}" for x in ("gate", "up", "down")},
        **{f"{theirs}_layernorm": f"{ours}_norm" for theirs, ours in norms.items()},
    }
    tables = {"embed_tokens": "tokens"}
    return TensorNames("model.", tables, "norm", "layers", block, transposed=True)


def _as_gpt1_was_pretrained(tokenizer: Tokenizer) -> None:
    """On plain quotes and dashes, and on spaCy's words: "do n't", "she 's", "7:30", "p.m.".

    The tokenizer on the hub splits at every punctuation mark, and so never gives those tokens.
    """
    plain = {"[\u2018\u2019\u00b4]": "'", "[\u201c\u201d]": '"', "[\u2013-\u2015]": "-", "…": "..."}
    steps = [normalizers.Replace(Regex(old), new) for old, new in plain.items()]
    tokenizer.normalizer = normalizers.Sequence([*steps, *filter(None, [tokenizer.normalizer])])
    word = Regex(
        r"\d+(?:[:.,]\d+)+|\b[ap]\.m\.|\b(?:mrs|mr|ms|dr)\.|o'clock"
        r"|\w+(?=n't\b)|n't\b|'(?:s|m|re|ll|ve|d)\b|\w+|\.{3}|-+|\S"
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(word, "removed", invert=True)


LLAMA_NAMES = _llama_names(input="attention", post_attention="mlp")

# The defaults read best as dense keywords.
# ruff: noqa: C408
# fmt: off
_GPT_KEYS = dict(  # transformers reads a GPT's shape under the usual names too.
    num_hidden_layers="n_layer", hidden_size="n_embd", num_attention_heads="n_head",
    max_position_embeddings="n_positions",
)
_GPT = dict(n_layer=12, n_embd=768, n_head=12, layer_norm_epsilon=1e-5, tie_word_embeddings=True)
_LLAMA = dict(
    num_hidden_layers=32, hidden_size=4096, num_attention_heads=32, intermediate_size=11008,
    vocab_size=32000, max_position_embeddings=2048, rms_norm_eps=1e-6, rope_theta=1e4,
    tie_word_embeddings=False,
)
_QWEN = _LLAMA | dict(
    num_key_value_heads=32, intermediate_size=22016, vocab_size=151936,
    max_position_embeddings=32768, sliding_window=4096, max_window_layers=28,
)
FAMILIES = {
    "gpt2": Family(
        gpt2_traits, _gpt_names("wte", "wpe"), _GPT | dict(vocab_size=50257, n_positions=1024)
    ),
    "openai-gpt": Family(
        lambda config: gpt2_traits(config) | {"norm_placement": "after_sum", "fragile": True},
        _gpt_names("tokens_embed", "positions_embed"),
        _GPT | dict(vocab_size=40478, n_positions=512),
        _as_gpt1_was_pretrained,
    ),
    "llama": Family(llama_traits, LLAMA_NAMES, _LLAMA),
    "mistral": Family(
        lambda config: _windowed(config, 0),
        LLAMA_NAMES,
        _LLAMA | dict(
            num_key_value_heads=8, intermediate_size=14336, max_position_embeddings=131072,
            sliding_window=4096,
        ),
    ),
    "qwen2": Family(
        lambda config: _qwen(config) | {"qkv_bias": True, "output_bias": False}, LLAMA_NAMES, _QWEN
    ),
    "qwen3": Family(
        lambda config: _qwen(config) | {"query_key_norm": "each_head"},
        LLAMA_NAMES,
        _QWEN | dict(head_dim=128),
    ),
    "olmo2": Family(
        lambda config: llama_traits(config)
        | {"norm_placement": "after", "query_key_norm": "all_heads"},
        _llama_names(post_attention="attention", post_feedforward="mlp"),
        _LLAMA | dict(vocab_size=50304, rms_norm_eps=1e-5),
    ),
    "smollm3": Family(
        _smollm3,
        LLAMA_NAMES,
        _LLAMA | dict(
            num_hidden_layers=36, hidden_size=2048, num_attention_heads=16, num_key_value_heads=4,
            vocab_size=128256, max_position_embeddings=32768, rope_theta=2e6,
            tie_word_embeddings=True, no_rope_layer_interval=4, sliding_window=None,
        ),
    ),
    "gemma3_text": Family(
        _gemma3,
        _llama_names(
            input="attention", post_attention="attention_output",
            pre_feedforward="mlp", post_feedforward="mlp_output",
        ),
        _LLAMA | dict(
            num_hidden_layers=26, hidden_size=2304, num_attention_heads=8, num_key_value_heads=4,
            head_dim=256, intermediate_size=9216, vocab_size=262208, tie_word_embeddings=True,
            max_position_embeddings=131072, rope_theta=1e6, rope_local_base_freq=1e4,
            query_pre_attn_scalar=256, sliding_window=4096, sliding_window_pattern=6,
        ),
    ),
}
# fmt: on
