"""One record for each family of encoders: how to read its config.json, and its tensors' names."""

from dream_jax.decoder.architecture import require, rope_frequencies, windows
from dream_jax.decoder.families import Family, Json
from dream_jax.transformer.traits import Reach, TensorNames


def _shared_traits(config: Json) -> Json:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    return {
        "layers": config["num_hidden_layers"],
        "width": width,
        "heads": heads,
        "kv_heads": heads,
        "head_size": width // heads,
        "mlp_width": config["intermediate_size"],
        "vocabulary": config["vocab_size"],
        "context": config["max_position_embeddings"],
        "tied": True,  # It has no output table.
        "causal": False,
        "embedding_norm": True,
        "activation": "gelu",
    }


def _bert(config: Json, first_position: int = 0) -> Json:
    require(config, hidden_act="gelu", position_embedding_type="absolute", is_decoder=False)
    return _shared_traits(config) | {
        **dict.fromkeys(["qkv_bias", "output_bias", "mlp_bias", "learned_positions"], True),
        "context": config["max_position_embeddings"] - first_position,
        "first_position": first_position,
        "segments": config["type_vocab_size"],
        "reaches": (Reach(),) * config["num_hidden_layers"],
        "norm": "layer",
        "norm_epsilon": config["layer_norm_eps"],
        "norm_placement": "after_sum",
        "gated_mlp": False,
    }


def _modernbert(config: Json) -> Json:
    require(config, hidden_activation="gelu", classifier_activation="gelu", rope_scaling=None)
    require(config, norm_bias=False, classifier_bias=False)
    if config.get("classifier_pooling") != "mean":
        require(config, classifier_pooling="cls")
    nested = config.get("rope_parameters") or {}
    near = {"rope_theta": config["local_rope_theta"], **(nested.get("sliding_attention") or {})}
    far = {"rope_theta": config["global_rope_theta"], **(nested.get("full_attention") or {})}
    every, layers = config["global_attn_every_n_layers"], range(config["num_hidden_layers"])
    # A token sees half of `local_attention` on either side, inclusive.
    reach = {"sliding_window": config["local_attention"] // 2 + 1}
    return _shared_traits(config) | {
        **dict.fromkeys(["qkv_bias", "output_bias"], config["attention_bias"]),
        "mlp_bias": config["mlp_bias"],
        "reaches": tuple(
            Reach(rope_frequencies(config | {"rope_scaling": near if window else far}), window)
            for window in windows(config | reach, [n % every > 0 for n in layers])
        ),
        "norm": "layer_without_bias",
        "norm_epsilon": config["norm_eps"],
    }


def _bert_names(prefix: str) -> TensorNames:
    block = {
        **{f"attention.self.{x}": f"attention.{x}" for x in ("query", "key", "value")},
        "attention.output.dense": "attention.output",
        "attention.output.LayerNorm": "attention_norm",
        "intermediate.dense": "mlp.up",
        "output.dense": "mlp.down",
        "output.LayerNorm": "mlp_norm",
    }
    kinds = {"word": "tokens", "position": "positions", "token_type": "segments"}
    tables = {f"embeddings.{theirs}_embeddings": ours for theirs, ours in kinds.items()}
    return TensorNames(prefix, tables, "", "encoder.layer", block, True, "embeddings.LayerNorm")


_MODERNBERT_BLOCK = {
    "attn.Wqkv": "attention.query attention.key attention.value",
    "attn.Wo": "attention.output",
    "mlp.Wi": "mlp.gate mlp.up",
    "mlp.Wo": "mlp.down",
    "attn_norm": "attention_norm",
    "mlp_norm": "mlp_norm",
}

# The defaults read best as dense keywords.
# ruff: noqa: C408
# fmt: off
_BERT = dict(
    num_hidden_layers=12, hidden_size=768, num_attention_heads=12, intermediate_size=3072,
    vocab_size=30522, max_position_embeddings=512, type_vocab_size=2, layer_norm_eps=1e-12,
)
_MODERNBERT_HARMLESS = (
    "deterministic_flash_attn|sparse_.*|repad_logits_with_grad|reference_compile|decoder_bias"
    "|layer_norm_eps|position_embedding_type|initializer_cutoff_factor|tie_word_embeddings"
    "|classifier_pooling"  # Which the pooler reads.
)
_BERT_HARMLESS = "tie_word_embeddings|pooler_.*|directionality"
_ROBERTA = Family(
    lambda config: _bert(config, first_position=config["pad_token_id"] + 1),
    _bert_names("roberta."),
    _BERT | dict(vocab_size=50265, pad_token_id=1),
    harmless=_BERT_HARMLESS,
)
ENCODERS = {
    "bert": Family(_bert, _bert_names("bert."), _BERT, harmless=_BERT_HARMLESS),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(defaults=_BERT | dict(pad_token_id=1)),
    "modernbert": Family(
        _modernbert,
        TensorNames(
            "model.", {"embeddings.tok_embeddings": "tokens"}, "final_norm", "layers",
            _MODERNBERT_BLOCK, True, "embeddings.norm",
        ),
        dict(
            num_hidden_layers=22, hidden_size=768, num_attention_heads=12, intermediate_size=1152,
            vocab_size=50368, max_position_embeddings=8192, norm_eps=1e-5, attention_bias=False,
            mlp_bias=False, local_attention=128, global_attn_every_n_layers=3,
            local_rope_theta=1e4, global_rope_theta=1.6e5,
        ),
        harmless=_MODERNBERT_HARMLESS,
    ),
}
# fmt: on
