"""What config.json may say. test_pytorch.py compares each family with transformers."""

import pytest
from tokenizers import Tokenizer, models

from dream_jax.choice.backbone import BUILT_IN, Backbone
from dream_jax.decoder.families import FAMILIES, read_architecture, refuse_unknown
from dream_jax.errors import UserError
from dream_jax.transformer.weights import hugging_face_names
from tests import helpers

LLAMA = BUILT_IN["tiny-llama"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "'bert' is not supported"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope' is not supported"),
        ({"model_type": "qwen3_5_moe_text"}, r"mixture of experts \(qwen3_5_moe_text"),
        ({"model_type": "mixtral", "num_local_experts": 8}, "mixture of experts"),
        ({"model_type": "gemma4_text", "enable_moe_block": True}, "mixture of experts"),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "all"}, "bidirectional"),
        ({"is_causal": False}, "is_causal=False"),
        ({"residual_multiplier": 0.2}, "sets residual_multiplier, which is not supported"),
        ({"sliding_window": 16}, "sets sliding_window"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "shift": 1}}, "sets rope_scaling.shift"),
        ({"model_type": "olmo3", "rope_parameters": {"factor": 2}}, "sets rope_parameters.factor"),
        ({"rope_scaling": {"type": "linear"}}, "has no 'factor'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config="),
        ({"hidden_size": "64"}, "has a bad value"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "give each layer"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "softcapping=30"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirectional"),
    ],
)
def test_a_setting_that_the_model_lacks_is_refused(change, message):
    with pytest.raises(UserError, match=f"^mine: .*{message}"):
        refuse_unknown(LLAMA | change, "mine", FAMILIES)


def test_a_family_must_name_every_parameter():
    arch = read_architecture(LLAMA, "mine", FAMILIES)
    with pytest.raises(UserError, match=r"no name to the parameter blocks\.0\.mlp_output_norm"):
        hugging_face_names(arch, {"tokens": (8, 4), "blocks.0.mlp_output_norm.scale": (4,)})


def test_a_backbone_of_version_1_keeps_its_reading_when_it_is_saved_again():
    shape = {key: x for key, x in LLAMA.items() if key != "num_key_value_heads"}
    record = {
        "name": "mine",
        "revision": "",
        "weights_sha256": "",
        "config": shape | {"model_type": "qwen3"},
        "tokenizer": Tokenizer(models.BPE()).to_str(),
    }
    for _ in range(2):
        backbone = Backbone.from_json(record, helpers.tiny())
        assert (backbone.architecture.kv_heads, backbone.architecture.head_size) == (4, 16)
        assert not backbone.whole_text
        record = backbone.to_json()
    with pytest.raises(UserError, match="Upgrade"):
        Backbone.from_json(record | {"format_version": 99}, helpers.tiny())
