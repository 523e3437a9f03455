"""Model folders with settings drawn at random, against transformers and PEFT.

DREAM_JAX_FOLDERS sets how many are scored.
"""

import functools
import json
import os
import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import dream_jax
from dream_jax.choice.backbone import load_backbone
from dream_jax.errors import UserError
from tests import helpers
from tests.decoder import random_models
from tests.decoder.random_models import torch, transformers
from tests.encoder import test_encoders

peft = pytest.importorskip("peft", reason="install the torch extra")

(ASKED,) = helpers.questions(
    ["W: The Café shuts at 10:45, doesn't it? 你好!", "M: No. OK, let us take a Taxi to Zebra."],
    ["What does the Man want?", "A Taxi.", "It's 2024 (é)."],
)
# For each kind of vocabulary: its special tokens, and the classes that are made for it.
VOCABULARIES = {
    "pieces": ("[PAD] [UNK] [CLS] [SEP] [MASK]", ["Bert"]),
    "bytes": ("<s> <pad> </s> <unk> <mask> <|endoftext|>", ["Roberta", "GPT2", "Qwen2", "Llama"]),
    "unigram": ("<s> <pad> </s> <unk> <mask>", ["XLMRoberta"]),
    "fallback": ("<s> <pad> </s> <unk> <mask> <bos> <eos>", ["Llama", "Gemma"]),
}
ENCODERS = {"bert": "pieces", "roberta": "bytes", "xlm-roberta": "unigram", "modernbert": "bytes"}
DECODERS = dict.fromkeys(["gpt2", "qwen2", "qwen3", "olmo2", "smollm3"], "bytes")
DECODERS |= dict.fromkeys(["llama", "mistral", "gemma3_text"], "fallback")
# The first value is the usual one. None leaves the key out.
TOKENIZER_SETTINGS = {
    "do_lower_case": [None, True, False],
    "strip_accents": [None, True, False],
    "tokenize_chinese_chars": [None, False],
    "add_prefix_space": [None, True, False],
    "legacy": [None, True, False],
    "add_bos_token": [None, True, False],
    "padding_side": [None, "left"],
}
CONFIG_SETTINGS = {
    "bert": {
        "type_vocab_size": [2, 3],
        "layer_norm_eps": [None, 0.01],
    },
    "roberta": {"type_vocab_size": [1, 2], "layer_norm_eps": [None, 0.01]},
    "xlm-roberta": {"type_vocab_size": [1, 2]},
    "modernbert": {"classifier_pooling": ["mean", "cls"], "attention_bias": [None, True]},
    "gpt2": {"n_inner": [None, 40]},
    "llama": {"attention_bias": [None, True], "mlp_bias": [None, True], "head_dim": [None, 16]},
    "mistral": {"sliding_window": [12, 5], "tie_word_embeddings": [None, True]},
    "qwen3": {"attention_bias": [None, True], "rms_norm_eps": [None, 0.01]},
}
ADAPTER_SETTINGS = {
    "use_rslora": [None, True],
    "lora_alpha": [8, 3],
}
LABELS = [["entailment", "neutral", "contradiction"], ["contradiction", "entailment"], ["score"]]


@functools.cache
def trained(kind):
    special = VOCABULARIES[kind][0].split()
    options = {"vocab_size": 500, "special_tokens": special, "show_progress": False}
    if kind == "pieces":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            initial_alphabet=tokenizer.pre_tokenizer.alphabet(), **options
        )
    else:
        tokenizer = Tokenizer(models.Unigram() if kind == "unigram" else models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
        trainer = trainer if kind == "unigram" else trainers.BpeTrainer(**options)
    asked = [*dream_jax.load_questions("sample", "train"), *[ASKED] * 9]
    texts = [f"{text}\n" for q in asked for text in [*q.dialogue.turns, q.text, *q.options]]
    tokenizer.train_from_iterator(texts, trainer)
    spec = json.loads(tokenizer.to_str())
    if kind == "fallback":
        vocabulary = spec["model"]["vocab"]
        vocabulary |= {f"<0x{n:02X}>": len(vocabulary) + n for n in range(256)}
        spec["model"] |= {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    return json.dumps(spec)


def drawn(rng, table):
    return {
        key: x for key, some in table.items() if (x := rng.choice([some[0], *some])) is not None
    }


def write_tokenizer(rng, family, folder):
    """Its two files disagree, as they do once somebody has edited one."""
    kind = (ENCODERS | DECODERS)[family]
    tokenizer, settings = Tokenizer.from_str(trained(kind)), drawn(rng, TOKENIZER_SETTINGS)
    tokenizer.normalizer = rng.choice([None, normalizers.Lowercase(), normalizers.NFKD()])
    start, end = ("[CLS]", "[SEP]") if kind == "pieces" else ("<s>", "</s>")
    ids = [(name, tokenizer.token_to_id(name)) for name in (end, start)]
    classes = [name for name in VOCABULARIES[kind][1] if ("ert" in name) == (family in ENCODERS)]
    if family in ENCODERS:
        pairing = rng.choice([processors.BertProcessing, processors.RobertaProcessing])
        tokenizer.post_processor = pairing(*ids)
        if rng.random() < 0.3:
            names = rng.choice([["token_type_ids"], []])
            settings["model_input_names"] = ["input_ids", *names, "attention_mask"]
    elif rng.random() < 0.5:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, ids)
    if rng.random() < 0.2:
        tokenizer.add_tokens(["Zebra"])
    if name := rng.choice([*classes, *classes, "PreTrained", None]):
        is_fast = name == "PreTrained" or rng.random() < 0.3
        settings["tokenizer_class"] = f"{name}TokenizerFast" if is_fast else f"{name}Tokenizer"
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def their_config(family, **settings):
    small = (test_encoders.FAMILIES | random_models.FAMILIES)[family.removeprefix("xlm-")]
    settings = random_models.copied(small) | {"max_position_embeddings": 256} | settings
    return transformers.AutoConfig.for_model(family, **settings)


def their_inputs(tokenizer, family, option):
    dialogue = "\n".join(map(str, ASKED.dialogue.turns))
    if family in ENCODERS:
        return tokenizer(dialogue, f"{ASKED.text} {option}")
    return tokenizer(f"{dialogue}\nQuestion: {ASKED.text}\nAnswer:{option and ' '}{option}")


def our_config(family, folder):
    if family in ENCODERS:
        return test_encoders.config_for(folder)
    return dream_jax.load_config("prompted", {"model.backbone": folder})


@pytest.mark.parametrize(
    ("file", "setting", "named"),
    [
        ("base/tokenizer_config.json", {"split_digits": True}, "split_digits"),
        ("base/tokenizer_config.json", {"tokenizer_class": "DebertaTokenizer"}, "DebertaTokenizer"),
        ("base/tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"}, "GPT2Tokenizer"),
        ("base/added_tokens.json", {"Quagga": 900}, "Quagga"),
        ("base/config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("base/config.json", {"residual_scale": 2}, "residual_scale"),
        ("adapter/adapter_config.json", {"use_dora": True}, "use_dora"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(file, setting, named, tmp_path):
    their_config("bert").save_pretrained(base := tmp_path / "base")
    write_tokenizer(random.Random(0), "bert", base)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(base))
    peft.get_peft_model(model, peft.LoraConfig(r=2)).save_pretrained(tmp_path / "adapter")
    config = our_config("bert", tmp_path / "adapter")
    config.model.pretrained = False
    load_backbone(config)
    path = tmp_path / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | setting))
    with pytest.raises(UserError, match=named):
        load_backbone(config)


def test_drawn_tokenizers_give_transformers_tokens_and_segments(tmp_path):
    for seed in range(60):
        rng = random.Random(seed)
        family = rng.choice([*ENCODERS, *ENCODERS, *DECODERS])
        segments = {"type_vocab_size": 2} if family in ENCODERS.keys() - {"modernbert"} else {}
        their_config(family, **segments).save_pretrained(tmp_path)
        write_tokenizer(rng, family, tmp_path)
        config = our_config(family, tmp_path)
        config.model.pretrained = False
        ours = load_backbone(config)
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
        theirs = their_inputs(tokenizer, family, ASKED.options[1])
        assert their_inputs(ours.tokenizer.encode, family, ASKED.options[1]).ids == theirs.input_ids
        if segments:
            assert ours.second_segment == any(theirs.get("token_type_ids", [])), seed


def perturb(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter) * parameter.requires_grad
    return model.eval()


def write_folder(rng, folder):
    """Returns the family, the folder to name, the model as it was saved, and its labels."""
    family, labels = rng.choice([*ENCODERS, *ENCODERS, *DECODERS]), []
    settings, task = drawn(rng, CONFIG_SETTINGS.get(family, {})), "CausalLM"
    if family in ENCODERS:
        labels = rng.choice(LABELS)
        task = rng.choice(["SequenceClassification", "MultipleChoice"][: 1 + (len(labels) == 1)])
        settings["id2label"] = dict(enumerate(labels))
    kind = getattr(transformers, f"AutoModelFor{task}")
    model = perturb(kind.from_config(their_config(family, **settings)))
    model.save_pretrained(base := folder / "base", max_shard_size=rng.choice(["1GB", "100KB"]))
    write_tokenizer(rng, family, base)
    if rng.random() < 0.5:
        return family, base, model, labels
    changes, own = {}, {"target_modules": "all-linear"} | drawn(rng, ADAPTER_SETTINGS)
    if labels:
        own["target_modules"] = ["Wqkv"] if family == "modernbert" else ["query", "value"]
        own["modules_to_save"] = ["classifier"]
    if labels and task != "MultipleChoice" and rng.random() < 0.7:  # A head of its own kind.
        labels = rng.choice(LABELS)[::-1]
        changes = {"id2label": dict(enumerate(labels)), "num_labels": len(labels)}
        changes |= {"classifier_pooling": "cls"} if family == "modernbert" else {}
    model = kind.from_pretrained(base, ignore_mismatched_sizes=True, **changes)
    lora = peft.LoraConfig(r=2, init_lora_weights=False, fan_in_fan_out=family == "gpt2", **own)
    model = perturb(peft.get_peft_model(model, lora))
    model.save_pretrained(folder / "adapter")
    if changes:
        model.config.save_pretrained(folder / "adapter")
    return family, folder / "adapter", model.base_model.model, labels


def their_score(model, tokenizer, family, labels, option):
    inputs = {k: torch.tensor([x]) for k, x in their_inputs(tokenizer, family, option).items()}
    if family in DECODERS:
        ids, before = inputs["input_ids"][0], len(their_inputs(tokenizer, family, "").input_ids)
        log_probs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        return log_probs[before - 1 :].sum().item()
    if family == "modernbert":
        inputs.pop("token_type_ids", None)
    elif model.config.type_vocab_size == 1:
        inputs.pop("token_type_ids", None)  # It has no other row to give.
    if "MultipleChoice" in type(model).__name__:
        inputs = {name: x[None] for name, x in inputs.items()}
    logits = dict(zip(labels, model(**inputs).logits[0].tolist(), strict=True))
    return (
        logits["score"]
        if "score" in logits
        else (logits["entailment"] - logits["contradiction"]) / 2
    )


def test_drawn_folders_give_the_scores_of_transformers_and_peft(tmp_path):
    for seed in range(int(os.environ.get("DREAM_JAX_FOLDERS", 5))):
        torch.manual_seed(seed)
        family, folder, model, labels = write_folder(random.Random(seed), tmp_path / str(seed))
        (answer,) = dream_jax.load(our_config(family, folder)).answer([ASKED])
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder.parent / "base")
        expected = [their_score(model, tokenizer, family, labels, each) for each in ASKED.options]
        assert answer.scores == pytest.approx(expected, abs=1e-3), (seed, family)
