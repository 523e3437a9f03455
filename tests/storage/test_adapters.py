"""Adapters that PEFT wrote, as backbones."""

import json
import re

import pytest
from safetensors.numpy import load_file, save_file

import dream_jax
from dream_jax.choice.backbone import weights_hash
from dream_jax.errors import UserError
from dream_jax.storage import hub
from dream_jax.systems import new_learner
from tests import helpers
from tests.decoder.random_models import (
    FAMILIES,
    byte_level,
    log_likelihoods,
    random_model,
    transformers,
)

peft = pytest.importorskip("peft", reason="install the torch extra")

PATTERNS = {"use_rslora": True, "rank_pattern": {"v_proj": 3}, "alpha_pattern": {r"1\.mlp.*": 1}}


def adapted(folder, family="llama", beside=False, **settings):
    """Returns PEFT's model, and the adapter's folder."""
    random_model(family, folder / "base", dtype="bfloat16")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base", dtype="float32")
    base.name_or_path = None if beside else str(folder / "base")
    settings = {"r": 2, "target_modules": "all-linear", "init_lora_weights": False} | settings
    model = peft.get_peft_model(base, peft.LoraConfig(**settings)).eval()
    model.save_pretrained(path := folder / ("base" if beside else "adapter"))
    return model, str(path)


@pytest.mark.parametrize(
    ("family", "beside", "settings"),
    [("llama", True, {}), ("llama", False, PATTERNS), ("gpt2", False, {"fan_in_fan_out": True})],
)
def test_an_adapter_scores_as_it_does_in_peft(family, beside, settings, tmp_path):
    theirs, folder = adapted(tmp_path, family, beside, **settings)
    turns = ["M: Is the shop on the corner still open today?", "W: No, it shut at five o'clock."]
    asked = helpers.questions(turns, ["What does the woman say?", "It is shut.", "It is open."])
    system = dream_jax.load("prompted", {"model.backbone": folder})
    expected = log_likelihoods(theirs, byte_level(), asked[0]).tolist()
    assert system.answer(asked)[0].scores == pytest.approx(expected, abs=1e-3)
    with theirs.disable_adapter():
        assert abs(log_likelihoods(theirs, byte_level(), asked[0])[0] - expected[0]) > 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "use_dora=True"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"modules_to_save": ["norm"]}, "the tensor .*norm"),
        ({"target_modules": ["lm_head"]}, "the tensor .*lm_head"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_applied_exactly_is_refused_by_name(settings, cause, tmp_path):
    with pytest.raises(UserError, match=f"has {cause}"):
        list(hub.find_model(adapted(tmp_path, **settings)[1]).tensors())


@pytest.mark.parametrize("change", [{"num_hidden_layers": 1}, {"intermediate_size": 40}])
def test_an_adapter_of_another_base_is_refused(change, tmp_path):
    _, folder = adapted(tmp_path)
    random_model("llama", tmp_path / "base", settings=FAMILIES["llama"] | change)
    with pytest.raises(UserError, match="made for another base"):
        list(hub.find_model(folder).tensors())


def test_a_checkpoint_would_notice_a_change_of_its_backbones_adapter(tmp_path):
    _, folder = adapted(tmp_path)
    before, path = weights_hash(hub.find_model(folder)), tmp_path / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lora_alpha": 1}))
    assert weights_hash(hub.find_model(folder)) != before


@pytest.mark.parametrize("merged", [False, True])
def test_the_advice_for_a_decoders_classifier_works(merged, tmp_path):
    random_model("qwen2", tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS"))
    (model.merge_and_unload() if merged else model).save_pretrained(folder := tmp_path / "tuned")
    byte_level().save(str(folder / "tokenizer.json"))
    config = dream_jax.load_config("prompted", {"model.backbone": folder})
    with pytest.raises(UserError, match="classification head") as refusal:
        list(new_learner(config).initial_values())
    (path,) = folder.glob("*.safetensors")
    named = re.search(r"delete (\S+)", str(refusal.value))[1]
    save_file({name: x for name, x in load_file(path).items() if name != named}, path)
    assert "tokens" in dict(new_learner(config).initial_values())
