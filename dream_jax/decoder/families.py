"""One record for each family of models: how to read its config.json, and its tensors' names."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from dream_jax.decoder.architecture import (
    head_size,
    layers_of_kind,
    require,
    rope_settings,
    rotating,
    rotating_by_kind,
    windows,
)
from dream_jax.errors import UserError
from dream_jax.plugins import users_line
from dream_jax.transformer.traits import Architecture, Memory, Reach, TensorNames

Json = dict[str, Any]

# Keys of config.json that change no score: records, training, generation, and parts that we lack.
_HARMLESS = (
    r"_.*|architectures|auto_map|(torch_)?dtype|transformers.*|unsloth.*|is_llama_config|.*_token_id"
    r"|.*(dropout|dropout_prob|pdrop)|initializer_range|gradient_checkpointing|pretraining_tp"
    r"|(use_)?cache.*|output_(attentions|hidden_states|past)|return_dict|id2label|label2id"
    r"|problem_type|finetuning_task|(original_)?max_position_embeddings|truncate"
    r"|task_specific_params|tokenizer_class|(max|min)_length|num_(beam|return).*|do_sample|top_[kp]"
    r"|typical_p|temperature|.*_penalty|type|max_window_layers"
    r"|num_labels|name_or_path|model_name|attn_implementation|use_flash_attention.*"
)


class Family(NamedTuple):
    traits: Callable[[Json], Json]  # From config.json to the fields of `Architecture`.
    names: TensorNames
    defaults: Json  # What transformers gives the keys that config.json leaves out.
    mend_tokenizer: Callable[[Tokenizer], None] = lambda tokenizer: None  # Changes it in place.
    harmless: str = ""  # A pattern for its own keys that change no score.


def read_architecture(config: Json, name: str, families: Mapping[str, Family]) -> Architecture:
    try:
        named = [config["model_type"], *(key for key, value in config.items() if value)]
        if experts := next(filter(re.compile("moe|experts").search, named), None):
            raise UserError(f"it is a mixture of experts ({experts}), which is not supported.")
        if (kind := config["model_type"]) not in families:
            raise UserError(
                f"the architecture '{kind}' is not supported. Use one of {', '.join(families)}, "
                "or add its family with a plug-in."
            )
        require(config, quantization_config=None)
        family = families[kind]
        arch = Architecture(family.names, **family.traits(family.defaults | config))
        require(config, is_causal=arch.causal)
        return arch
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"has a bad value ({error})"
        raise UserError(users_line(error) or f"{name}: config.json {cause}.") from None


def refuse_unknown(config: Json, name: str, families: Mapping[str, Family]) -> None:
    """A setting is passed over if nonsense in its place reads as the same architecture."""
    arch, family = read_architecture(config, name, families), families[config["model_type"]]
    kinds = {"sliding_attention" if each.window else "full_attention" for each in arch.reaches}
    harmless = [_HARMLESS, family.harmless, *({"sliding_attention", "full_attention"} - kinds)]
    if config.get("rope_scaling"):  # It overrules the other spelling.
        harmless.append("rope_parameters")

    def spoiled(settings: Json) -> Iterator[tuple[str, Json]]:
        for key, value in settings.items():
            if not value or re.fullmatch("|".join(harmless), str(key)):
                continue
            if isinstance(value, dict):
                yield from ((f"{key}.{x}", settings | {key: own}) for x, own in spoiled(value))
            else:
                yield key, settings | {key: object()}

    for key, changed in spoiled(config):
        try:
            is_read = key in family.defaults or read_architecture(changed, name, families) != arch
        except UserError:
            continue
        if not is_read:
            raise UserError(
                f"{name}: config.json sets {key}, which is not supported. If it changes nothing "
                "that the model computes, remove it from a copy of the folder."
            )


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
        "reaches": tuple(reaches or [rotating(config)] * layers),
    }


def _windowed(config: Json, first: int) -> Json:
    """Llama, with a window in each layer from `first` on."""
    sizes = windows(config, [n >= first for n in _layers(config)])
    return llama_traits(config, [rotating(config, size) for size in sizes])


def _layers(config: Json) -> range:
    return range(config["num_hidden_layers"])


def _qwen(config: Json) -> Json:
    window = config["sliding_window"] if config.get("use_sliding_window") else None
    return _windowed(config | {"sliding_window": window}, config["max_window_layers"])


def _smollm3(config: Json) -> Json:
    # Despite its name, no_rope_layers has a 1 for each layer that does rotate.
    usual = _all_but_every(config, config["no_rope_layer_interval"])
    rotates = [(config.get("no_rope_layers") or usual)[n] for n in _layers(config)]
    slides = [bool(config.get("use_sliding_window")) and not each for each in rotates]
    pairs = zip(rotates, windows(config, slides), strict=True)
    reaches = [rotating(config, size) if each else Reach((), size) for each, size in pairs]
    return llama_traits(config, reaches)


def _all_but_every(config: Json, interval: int) -> list[bool]:
    return [(n + 1) % interval > 0 for n in _layers(config)]


def _olmo3(config: Json) -> Json:
    # transformers gives rope_theta only to the full layers.
    sizes = windows(config, _all_but_every(config, 4))
    reaches = [rotating_by_kind(config, size, 5e5, config["rope_theta"]) for size in sizes]
    return llama_traits(config, reaches) | _OLMO_NORMS


def _ministral3(config: Json) -> Json:
    require(config, layer_types=None)
    rope = rope_settings(config)
    growth = rope["llama_4_scaling_beta"], rope["original_max_position_embeddings"]
    return _windowed(config, 0) | {"query_growth": growth}


def _gemma(config: Json, reaches: list[Reach]) -> Json:
    require(config, hidden_activation="gelu_pytorch_tanh")
    return llama_traits(config | {"hidden_act": None}, reaches) | {
        "norm_placement": "both",
        "query_key_norm": "each_head",
        "activation": "gelu_tanh",
        "embedding_scale": config["hidden_size"] ** 0.5,
    }


def _gemma3(config: Json) -> Json:
    require(config, use_bidirectional_attention=False)
    require(config, final_logit_softcapping=None, attn_logit_softcapping=None)
    bases = config["rope_local_base_freq"], config["rope_theta"]
    sizes = windows(config, _all_but_every(config, config["sliding_window_pattern"]))
    return _gemma(config, [rotating_by_kind(config, size, *bases) for size in sizes]) | {
        "norm_offset": 1.0,
        "attention_scale": config["query_pre_attn_scalar"] ** -0.5,
    }


def _gemma4(config: Json) -> Json:
    require(config, use_bidirectional_attention="vision", rope_scaling=None)
    usual = {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
    config = config | {"rope_parameters": config.get("rope_parameters") or usual}
    if config["hidden_size_per_layer_input"]:
        require(config, vocab_size_per_layer_input=config["vocab_size"])
    sizes = [*windows(config, _all_but_every(config, 6))[:-1], 0]  # The last never slides.
    owners = len(sizes) - config["num_kv_shared_layers"]
    lenders = {size: n for n, size in enumerate(sizes[:owners])}
    full = {"head_dim": config["global_head_dim"]}
    if config["attention_k_eq_v"] and config["num_global_key_value_heads"]:
        full["num_key_value_heads"] = config["num_global_key_value_heads"]
    listed = config.get("per_layer_config", {n: full for n in _layers(config) if not sizes[n]})
    listed = {int(n): own for n, own in (listed or {}).items()}
    if lenders.keys() != set(sizes):
        raise UserError("num_kv_shared_layers leaves some layers with no keys to share.")
    may_vary = "head_dim", "num_key_value_heads"
    reaches, exceptions = [], []
    for n, size in enumerate(sizes):
        own = config | {key: x for key, x in listed.get(n, {}).items() if key in may_vary}
        reaches.append(rotating_by_kind(own, size, 1e4, 1e6))
        lends = n == lenders[size] and size in sizes[owners:]
        is_wide = n >= owners and config["use_double_wide_mlp"]
        exceptions.append(
            {
                "head_size": own["head_dim"],
                "kv_heads": own["num_key_value_heads"],
                "mlp_width": config["intermediate_size"] * (2 if is_wide else 1),
                "keys": "borrowed" if n >= owners else "lent" if lends else "own",
                "keys_as_values": config["attention_k_eq_v"] and not size,
            }
        )
    return _gemma(config, reaches) | {
        "exceptions": tuple(exceptions),
        "attention_scale": 1.0,
        "value_norm": True,
        "own_width": config["hidden_size_per_layer_input"] or 0,
        "block_gain": True,
        "logit_cap": config.get("final_logit_softcapping") or 0,
    }


def _qwen3_5(config: Json) -> Json:
    require(config, attn_output_gate=True)
    sizes = "num_key_heads key_head_dim num_value_heads value_head_dim conv_kernel_dim"
    memory = Memory(*(config[f"linear_{size}"] for size in sizes.split()))
    usual = _all_but_every(config, config["full_attention_interval"])
    recurs = layers_of_kind(config, "linear_attention", usual)
    return llama_traits(config, [rotating(config, partly=True)] * len(recurs)) | {
        "exceptions": tuple({"memory": memory if each else None} for each in recurs),
        "norm_offset": 1.0,
        "query_key_norm": "each_head",
        "gated_attention": True,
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
_OLMO_NAMES = _llama_names(post_attention="attention", post_feedforward="mlp")
_OLMO_NORMS = {"norm_placement": "after", "query_key_norm": "all_heads"}

# The defaults read best as dense keywords.
# ruff: noqa: C408
# fmt: off
_GEMMA_NAMES = _llama_names(
    input="attention", post_attention="attention_output",
    pre_feedforward="mlp", post_feedforward="mlp_output",
)
_GEMMA4_NAMES = _GEMMA_NAMES._replace(
    tables=dict(embed_tokens="tokens", embed_tokens_per_layer="layer_tokens"),
    modules=dict(per_layer_model_projection="layer_map", per_layer_projection_norm="layer_norm"),
    block=dict(
        _GEMMA_NAMES.block, per_layer_input_gate="own.gate", per_layer_projection="own.down",
        post_per_layer_input_norm="own_norm",
    ),
    tensors=dict(layer_scalar="gain"),
    unused=r"layers\.\d+\.self_attn\.[kv]_(proj|norm)\.(weight|bias)",  # If it borrows its keys.
)
_DELTA_MAPS = dict(
    in_proj_qkv="query_key_value", in_proj_z="gate", in_proj_b="rate", in_proj_a="decay",
    out_proj="output",
)
_DELTA_TENSORS = {
    "conv1d.weight": "taps", "norm.weight": "gain", "dt_bias": "decay_offset",
    "A_log": "decay_log_scale",
}
_QWEN3_5_NAMES = LLAMA_NAMES._replace(
    block=dict(LLAMA_NAMES.block)
    | {f"linear_attn.{k}": f"delta.{x}" for k, x in _DELTA_MAPS.items()},
    tensors={f"linear_attn.{k}": f"delta.{x}" for k, x in _DELTA_TENSORS.items()},
)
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
    max_position_embeddings=32768, sliding_window=4096, use_sliding_window=False,
    max_window_layers=28,
)
_OLMO = _LLAMA | dict(vocab_size=50304, rms_norm_eps=1e-5)
_GEMMA = _LLAMA | dict(
    hidden_size=2304, num_attention_heads=8, num_key_value_heads=4, head_dim=256,
    intermediate_size=9216, tie_word_embeddings=True, max_position_embeddings=131072,
)
_GEMMA4 = Family(
    _gemma4,
    _GEMMA4_NAMES,
    _GEMMA | dict(
        num_hidden_layers=30, vocab_size=262144, sliding_window=512, global_head_dim=512,
        num_global_key_value_heads=None, attention_k_eq_v=False, num_kv_shared_layers=0,
        use_double_wide_mlp=False, hidden_size_per_layer_input=256,
        vocab_size_per_layer_input=262144,
    ),
)
_GPT_HARMLESS = "summary_.*|n_ctx|predict_special_tokens|reorder_and_upcast_attn"
FAMILIES = {
    "gpt2": Family(
        gpt2_traits, _gpt_names("wte", "wpe"), _GPT | dict(vocab_size=50257, n_positions=1024),
        harmless=_GPT_HARMLESS,
    ),
    "openai-gpt": Family(
        lambda config: gpt2_traits(config) | {"norm_placement": "after_sum", "fragile": True},
        _gpt_names("tokens_embed", "positions_embed"),
        _GPT | dict(vocab_size=40478, n_positions=512),
        _as_gpt1_was_pretrained,
        _GPT_HARMLESS,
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
    "ministral3": Family(
        _ministral3,
        LLAMA_NAMES,
        _LLAMA | dict(
            num_hidden_layers=34, num_key_value_heads=8, head_dim=128, intermediate_size=14336,
            vocab_size=131072, max_position_embeddings=262144, rms_norm_eps=1e-5,
            sliding_window=None,
            rope_parameters=dict(
                type="yarn", rope_theta=1e6, factor=16.0, original_max_position_embeddings=16384,
                mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1,
            ),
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
    "qwen3_5_text": Family(
        _qwen3_5,
        _QWEN3_5_NAMES,
        _LLAMA | dict(
            num_attention_heads=16, num_key_value_heads=4, head_dim=256, intermediate_size=12288,
            vocab_size=248320, max_position_embeddings=32768, partial_rotary_factor=0.25,
            full_attention_interval=4, linear_num_key_heads=16, linear_key_head_dim=128,
            linear_num_value_heads=32, linear_value_head_dim=128, linear_conv_kernel_dim=4,
        ),
        harmless="mrope_.*|mtp_.*|mamba_ssm_dtype",  # A text's three positions are all the same.
    ),
    "olmo2": Family(lambda config: llama_traits(config) | _OLMO_NORMS, _OLMO_NAMES, _OLMO),
    "olmo3": Family(_olmo3, _OLMO_NAMES, _OLMO | dict(rope_theta=5e5, sliding_window=4096)),
    "smollm3": Family(
        _smollm3,
        LLAMA_NAMES,
        _LLAMA | dict(
            num_hidden_layers=36, hidden_size=2048, num_attention_heads=16, num_key_value_heads=4,
            vocab_size=128256, max_position_embeddings=32768, rope_theta=2e6,
            tie_word_embeddings=True, no_rope_layer_interval=4, sliding_window=None,
            use_sliding_window=False,
        ),
    ),
    "gemma3_text": Family(
        _gemma3,
        _GEMMA_NAMES,
        _GEMMA | dict(
            num_hidden_layers=26, vocab_size=262208, rope_theta=1e6, rope_local_base_freq=1e4,
            query_pre_attn_scalar=256, sliding_window=4096, sliding_window_pattern=6,
        ),
        harmless="hidden_act",
    ),
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": _GEMMA4._replace(
        defaults=_GEMMA4.defaults
        | dict(hidden_size_per_layer_input=0, max_position_embeddings=262144, sliding_window=1024)
    ),
}
# fmt: on
