"""A backbone's tokenizer as transformers 5 reads it, and its settings as an export writes them.

Most of transformers' tokenizer classes take only the vocabulary from tokenizer.json, and build the
rest anew from tokenizer_config.json.
"""

import json
import re
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors

from dream_jax.errors import UserError
from dream_jax.storage import hub

Json = dict[str, Any]

# Each class that builds anew, with its kind of vocabulary and the model types that imply it.
_CLASSES = {
    "Bert": ("WordPiece", ["bert"]),
    "Roberta": ("ByteLevel", ["roberta"]),
    "XLMRoberta": ("Unigram", ["xlm-roberta"]),
    "GPT2": ("ByteLevel", ["gpt2"]),
    "Llama": ("byte_fallback", []),
    "Gemma": ("byte_fallback", ["gemma3_text"]),
    "Qwen2": ("ByteLevel", ["qwen2", "qwen3"]),
    "Qwen3_5": ("ByteLevel", ["qwen3_5_text"]),
}
_AS_IT_STANDS = ("PreTrained", "TokenizersBackend", "OpenAIGPT")  # The last's family mends it.
# For these model types, transformers does not believe the class that a folder names.
_OVERRULED = re.compile(r"qwen2|qwen3_5_text|modernbert|olmo[23]|mi(ni)?stral3?")
_QWEN_WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[LETTER]+|\p{N}| ?[^\sLETTER\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_KNOWN = re.compile(
    r"tokenizer_class|do_lower_case|strip_accents|tokenize_chinese_chars|add_prefix_space|legacy"
    r"|model_input_names|chat_template|\w*_tokens?(_id)?"
    # The rest are about padding, cutting, decoding or where it was saved, or are no longer read.
    r"|(model_)?max_len(gth)?|stride|(padding|truncation)(_side|_strategy)?|pad_\w+|errors"
    r"|clean_up_tokenization_spaces|trim_offsets|response_\w+|return_\w+|processor_class|\w+_file"
    r"|name_or_path|is_local|local_files_only|backend|from_slow|use_fast|device_map|vocab_size"
    r"|trust_remote_code|sp_model_kwargs|use_default_system_prompt|do_basic_tokenize|never_split"
    r"|pretokenize_regex|_\w+|unsloth\w*"
)


def read_tokenizer(model: hub.ModelFiles, rows: int) -> Tokenizer:
    """`rows` is the size of the model's table."""

    def refusal(cause: str) -> UserError:
        return UserError(
            f"{model.name}: the tokenizer has {cause}. Open it with transformers' AutoTokenizer, "
            'save its backend_tokenizer as tokenizer.json, and write {"tokenizer_class": '
            '"TokenizersBackend"} as its tokenizer_config.json.'
        )

    tokenizer, settings = model.tokenizer(), model.tokenizer_settings()
    if unknown := [key for key, value in settings.items() if value and not _KNOWN.fullmatch(key)]:
        raise refusal(f"the unknown setting {unknown[0]}")
    spec, (kind, is_named) = json.loads(tokenizer.to_str()), _class_of(model)
    if absent := model.listed_tokens() - {each["content"] for each in spec["added_tokens"]}:
        raise refusal(f"the added token {min(absent)!r}, which tokenizer.json lacks")
    # Gemma 3's text models have no row for their tokenizer's image token. No text gives it.
    spec["added_tokens"] = [x for x in spec["added_tokens"] if x["id"] < rows or not x["special"]]
    found, pair = _vocabulary_kind(spec), _pair_tokens(kind, settings, tokenizer)
    suits = kind in _CLASSES and _CLASSES[kind][0] == found and None not in dict(pair).values()
    if suits and not model.export():  # An export's is already what its model read.
        tokenizer = _rebuilt(kind, spec, settings, pair)
    elif not is_named or kind in _AS_IT_STANDS or (kind, found) == ("Llama", "ByteLevel"):
        tokenizer = Tokenizer.from_str(json.dumps(spec))
    else:
        raise refusal(f"the class {kind}Tokenizer, which we cannot build from its vocabulary")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max([*tokenizer.get_vocab().values(), *(probe := tokenizer.encode("a")).ids]) >= rows:
        raise UserError(f"{model.name}: the tokenizer has more tokens than the model has rows.")
    if probe.special_tokens_mask[:2] == [1, 1]:
        raise UserError(f"{model.name}: the tokenizer must open a text with one token at most.")
    return tokenizer


def gives_segments(model: hub.ModelFiles, tokenizer: Tokenizer) -> bool:
    """Whether transformers would give the second text of a pair the second segment's row."""
    usual = ["token_type_ids"] if _class_of(model)[0] == "Bert" else []
    given = model.tokenizer_settings().get("model_input_names", usual)
    if "token_type_ids" not in given or not any((pair := tokenizer.encode("a", "b")).type_ids):
        return False
    if pair.type_ids != [int(n >= pair.sequence_ids.index(1)) for n in range(len(pair))]:
        raise UserError(f"{model.name}: a pair's segment ids {pair.type_ids} are not supported.")
    return True


def _class_of(model: hub.ModelFiles) -> tuple[str, bool]:
    """And whether the folder names it."""
    shape = model.config()
    named = model.tokenizer_settings().get("tokenizer_class") or shape.get("tokenizer_class")
    if named and not _OVERRULED.fullmatch(shape["model_type"]):
        return re.sub("Tokenizer(Fast)?$", "", named), True
    implied = (kind for kind, (_, types) in _CLASSES.items() if shape["model_type"] in types)
    return next(implied, "PreTrained"), False


def _vocabulary_kind(spec: Json) -> str:
    if spec["model"].get("byte_fallback") and spec["model"]["type"] == "BPE":
        return "byte_fallback"
    return "ByteLevel" if "ByteLevel" in str(spec["pre_tokenizer"]) else spec["model"]["type"]


def _pair_tokens(kind: str, settings: Json, tokenizer: Tokenizer) -> list[tuple[str, Any]]:
    """An encoder's separator and classification token, each with its id."""
    usual = {
        "Bert": {"sep_token": "[SEP]", "cls_token": "[CLS]"},
        "Roberta": {"sep_token": "</s>", "cls_token": "<s>"},
        "XLMRoberta": {"eos_token": "</s>", "bos_token": "<s>"},
    }
    names = [settings.get(role) or name for role, name in usual.get(kind, {}).items()]
    return [(name, tokenizer.token_to_id(name)) for name in names]


def _rebuilt(kind: str, spec: Json, settings: Json, pair: list[tuple[str, Any]]) -> Tokenizer:
    spec["model"] |= {"dropout": None, "ignore_merges": False}
    steps = (spec["normalizer"] or {}).get("normalizers", [spec["normalizer"] or {}])
    charsmaps = (x for x in steps if x.get("type") == "Precompiled" and kind == "XLMRoberta")
    tokenizer = Tokenizer.from_str(json.dumps(spec | {"normalizer": next(charsmaps, None)}))
    space, splits = settings.get("add_prefix_space"), list[Any]()
    if kind == "Bert":
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
        splits = [pre_tokenizers.BertPreTokenizer()]
    elif kind in ("GPT2", "Roberta"):
        splits = [pre_tokenizers.ByteLevel(bool(space))]
    elif kind == "XLMRoberta":
        scheme = "always" if settings.get("add_prefix_space", True) else "never"
        splits = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace("▁", scheme)]
    elif kind == "Llama":
        scheme = "never" if space is False else "always" if settings.get("legacy") else "first"
        splits = [pre_tokenizers.Metaspace("▁", scheme, split=False)]
    elif kind == "Gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    else:
        tokenizer.normalizer = normalizers.NFC()
        word = Regex(_QWEN_WORD.replace("LETTER", r"\p{L}" if kind == "Qwen2" else r"\p{L}\p{M}"))
        as_bytes = pre_tokenizers.ByteLevel(bool(space), use_regex=False)
        splits = [pre_tokenizers.Split(word, "isolated"), as_bytes]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    if kind == "Bert":
        tokenizer.post_processor = processors.BertProcessing(*pair)
    elif pair:
        tokenizer.post_processor = processors.RobertaProcessing(pair[0], pair[1], True, bool(space))
    return tokenizer


def exported_settings(tokenizer: Tokenizer, shape: Json, own: Json, segments: bool) -> Json:
    """tokenizer_config.json, for transformers 4 and 5. `own` is the backbone's."""
    added = tokenizer.get_added_tokens_decoder()
    special = {n: token.content for n, token in added.items() if token.special}
    # Some tokenizers, such as GPT-2's and RoBERTa's, leave these to their class's defaults.
    ids = {role: shape.get(f"{role}_token_id") for role in ("bos", "eos", "pad")}
    if "bert" in shape["model_type"]:
        ids["cls"], *_, ids["sep"] = tokenizer.encode("a", "b").ids
    ids["unk"] = ids["eos"] if shape["model_type"] == "gpt2" else None
    ids |= {x[1:-1].lower(): n for n, x in special.items() if x[1:-1].lower() in ("unk", "mask")}
    found = {f"{role}_token": special.get(n) for role, n in ids.items() if type(n) is int}
    found |= {key: x.get("content", x) if isinstance(x, dict) else x for key, x in own.items()}

    def is_known(token: Any) -> bool:
        """Naming a token that the tokenizer lacks would add it, beyond the model's table."""
        return isinstance(token, str) and tokenizer.token_to_id(token) is not None

    # transformers 5 saves this list under a key that stops version 4.
    others: Any = found.get("additional_special_tokens") or found.get("extra_special_tokens") or []
    kept = ("chat_template", "model_max_length", "padding_side", "clean_up_tokenization_spaces")
    inputs = ["input_ids", "token_type_ids"] if segments else ["input_ids"]
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": [*inputs, "attention_mask"],
        "additional_special_tokens": list(filter(is_known, others)),
        **{k: x for k, x in found.items() if k in kept or (k.endswith("_token") and is_known(x))},
    }
