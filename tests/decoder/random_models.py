"""Small random models of every family, as transformers saves them."""

import copy
import functools

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import dream_jax
from dream_jax.choice.backbone import tiny_tokenizer

torch = pytest.importorskip("torch", reason="install the torch extra")
transformers = pytest.importorskip("transformers", reason="install the torch extra")

torch.set_num_threads(1)  # On models so small, more only wait for each other.

ROWS = 1030
WINDOW = 12
GPT = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 512, "vocab_size": ROWS}
LLAMA = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 512,
    "vocab_size": ROWS,
    "pad_token_id": None,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32, "beta_fast": 2}
_GEMMA4 = LLAMA | {
    "head_dim": 8,
    "global_head_dim": 16,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "sliding_window": WINDOW,
    "final_logit_softcapping": 3.0,
}
_SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW}
# In the spelling of transformers 4. Version 5 saves them in its own.
FAMILIES = {
    "gpt2": GPT,
    "openai-gpt": GPT,
    "llama": LLAMA | {"rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE},
    "mistral": LLAMA | {"sliding_window": WINDOW},
    "qwen2": LLAMA | _SLIDING | {"max_window_layers": 1, "tie_word_embeddings": True},
    "qwen3": LLAMA | {"head_dim": 16},
    "olmo2": LLAMA,
    "smollm3": LLAMA | _SLIDING | {"no_rope_layer_interval": 2},
    "gemma3_text": LLAMA
    | {
        "head_dim": 16,
        "query_pre_attn_scalar": 7,
        "sliding_window": WINDOW,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 50.0,
        "rope_theta": 900.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    },
    "olmo3": LLAMA
    | {
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_theta": 500.0,
        "rope_scaling": YARN,
    },
    "ministral3": LLAMA
    | {
        "head_dim": 16,
        "sliding_window": 4 * WINDOW,
        "rope_parameters": YARN
        | {"rope_theta": 500.0, "llama_4_scaling_beta": 0.5, "mscale": 2.0, "mscale_all_dim": 0.5},
    },
    # One layer of each kind lends its keys, and two of each borrow them.
    "gemma4_text": _GEMMA4
    | {
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "num_kv_shared_layers": 4,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": ROWS,
    },
    "gemma4_unified_text": _GEMMA4,
    "qwen3_5_text": LLAMA
    | {
        "num_hidden_layers": 4,
        "full_attention_interval": 2,
        "head_dim": 16,
        "rope_theta": 500.0,
        "rope_scaling": YARN,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 6,
    },
}


@functools.cache
def sentencepiece_style():
    """Like Llama 2's: it opens a text with BOS and a space, and a token may span two turns."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")  # For training only.
    trainer = trainers.BpeTrainer(
        vocab_size=1024, special_tokens=["<unk>", "<s>"], show_progress=False
    )
    texts = (
        "".join(f"{turn}\n" for turn in question.dialogue.turns)
        for question in dream_jax.load_questions("sample", "train")
    )
    tokenizer.train_from_iterator([*texts, "Question", "Answer"], trainer)
    tokenizer.pre_tokenizer = None
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


byte_level = functools.cache(tiny_tokenizer)


def random_model(family, folder, tokenizer=byte_level, settings=None, dtype="float32", **saving):
    """No gain is one and no bias is zero, which could hide a wrong formula."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copied(settings or FAMILIES[family]))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        for name, tensor in model.state_dict().items():
            if name.endswith("layer_scalar"):  # It is no parameter.
                tensor.uniform_(0.5, 1.5)
            if name.endswith("A_log"):  # As it starts, most heads forget within a few tokens.
                tensor.uniform_(-7, 0)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **saving)
    tokenizer().save(str(folder / "tokenizer.json"))
    return model.float()


def copied(settings):
    """transformers changes the nested ones in place."""
    return copy.deepcopy(settings)


def log_likelihoods(model, tokenizer, question):
    """Of each option, in one plain sequence that is tokenised as one text."""
    prompt = "".join(f"{turn}\n" for turn in question.dialogue.turns)
    prompt += f"Question: {question.text}\nAnswer:"
    before, found = tokenizer.encode(prompt).ids, []
    assert len(before) > 2 * WINDOW
    for option in question.options:
        ids = torch.tensor(tokenizer.encode(f"{prompt} {option}").ids)
        assert ids[: len(before)].tolist() == before
        log_probs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        found.append(log_probs[len(before) - 1 :].sum())
    return torch.stack(found)
