"""The text model of a folder that also holds a vision tower."""

import pytest

from dream_jax.storage import hub
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.export import export
from tests import helpers
from tests.decoder.random_models import FAMILIES, byte_level, copied, torch, transformers
from tests.workflows.test_export_scores import LORA, saved

peft = pytest.importorskip("peft", reason="install the torch extra")

EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
EYES |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 16}
WRAPPERS = {
    "gemma3": ("gemma3_text", EYES),
    "gemma4": ("gemma4_text", EYES | {"num_key_value_heads": 2, "position_embedding_size": 8}),
    "gemma4_unified": ("gemma4_unified_text", {"mm_embed_dim": 16, "output_proj_dims": 16}),
    "qwen3_5": ("qwen3_5_text", EYES | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}),
    "mistral3": ("ministral3", EYES | {"model_type": "pixtral"}),
}
TOKENS = torch.arange(3, 60)[None]


def wrapped(kind, folder):
    family, eyes = WRAPPERS[kind]
    text = copied(FAMILIES[family]) | {"model_type": family, "pad_token_id": 0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=dict(eyes))
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size="100KB")
    byte_level().save(str(folder / "tokenizer.json"))
    return transformers.AutoModelForImageTextToText.from_pretrained(folder)


def exported(backbone, folder, adapter=False, scale=0.05):
    run = saved(helpers.tiny(LORA | {"model.backbone": backbone}), folder / "run", scale)
    export(find_checkpoint(run), folder / "merged")
    if adapter:
        export(find_checkpoint(run), folder / "adapter", adapter=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "merged")
    assert [type(model).__name__] == hub.find_model(str(folder / "merged")).config()[
        "architectures"
    ]
    return model


def assert_same_logits(model, other):
    torch.testing.assert_close(model(TOKENS).logits, other(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_adapters_on_the_whole_model_pass_both_ways(kind, tmp_path):
    base = wrapped(kind, tmp_path / "base")
    merged = exported(tmp_path / "base", tmp_path / "ours", adapter=True)
    opener = peft.AutoPeftModel if kind == "mistral3" else peft.AutoPeftModelForCausalLM
    assert_same_logits(opener.from_pretrained(tmp_path / "ours/adapter"), merged)
    assert (merged(TOKENS).logits - base(TOKENS).logits).abs().max() > 0.01

    # PEFT's tunes the tower too. What we read shows in an export of a run whose update is zero.
    linear = [name for name, x in base.named_modules() if isinstance(x, torch.nn.Linear)]
    targets = [name for name in linear if name != "lm_head"]
    lora = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    theirs = peft.get_peft_model(base, lora).eval()
    theirs.save_pretrained(tmp_path / "theirs")
    assert_same_logits(exported(tmp_path / "theirs", tmp_path, scale=0), theirs)
