"""A run that starts from another's weights starts from its scores too, or is refused."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import save_file

import dream_jax
from dream_jax.choice.backbone import BUILT_IN, tiny_tokenizer
from dream_jax.errors import UserError
from tests import helpers

STANDING_STILL = {"train.max_steps": 1, "train.learning_rate": 0, "train.eval_every": -1}


def write_llama(folder, seed=0, **changes):
    """The shape of tiny-llama, under the names that Hugging Face gives its tensors."""
    shapes = {"input_layernorm": [64], "post_attention_layernorm": [64], "mlp.down_proj": [64, 128]}
    shapes |= {f"mlp.{name}_proj": [128, 64] for name in ("up", "gate")}
    shapes |= {f"self_attn.{name}_proj": [64 if name in "qo" else 32, 64] for name in "qkvo"}
    shapes = {f"layers.{n}.{name}": shape for n in (0, 1) for name, shape in shapes.items()}
    shapes |= {"embed_tokens": [1024, 64], "norm": [64]}
    rng = np.random.default_rng(seed)
    tensors = {f"model.{k}.weight": rng.normal(0, 0.2, x).astype("f") for k, x in shapes.items()}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(BUILT_IN["tiny-llama"] | changes))
    tiny_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def lora_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    settings = helpers.LLAMA_LORA | {"model.backbone": write_llama(folder / "llama")}
    brief = {"train.max_steps": 3, "train.learning_rate": 0.05, "train.eval_every": -1}
    dream_jax.train(helpers.tiny(settings | brief), "sample", folder / "run")
    return folder / "run", settings


def start_from(source, settings, workdir):
    config = helpers.tiny(STANDING_STILL | {"train.init_from": source} | settings)
    dream_jax.train(config, "sample", workdir)


def test_whole_weights_carry_over_with_no_backbone_or_optimiser(tiny_run, tmp_path, monkeypatch):
    gone = mock.Mock(side_effect=UserError("Cannot download it."))
    monkeypatch.setattr("dream_jax.workflows.dependencies._backbone", gone)
    source = tiny_run / "checkpoints/20"
    start_from(source, {"train.seed": 1, "model.head_init": 1}, tmp_path)
    before, after = helpers.saved_arrays(source), helpers.saved_arrays(tmp_path / "checkpoints/1")
    np.testing.assert_array_equal(before["params/tokens"], after["params/tokens"])
    assert (before["optimizer/0.count"], after["optimizer/0.count"]) == (20, 1)


@pytest.mark.parametrize(
    "key, value",
    [
        ("model.lora_alpha", 8),
        ("model.head_scale", 2),
        ("model.length_normalisation", "tokens"),
        ("model.pretrained", False),
        ("system", "sar"),
        ("model.frozen_dtype", "int8"),
    ],
)
def test_a_key_that_would_change_the_scores_is_refused_by_name(key, value, lora_run, tmp_path):
    source, settings = lora_run
    with pytest.raises(UserError, match=f"different model: config.{key} was"):
        start_from(source, ({} if key == "system" else settings) | {key: value}, tmp_path)


def test_a_backbone_that_has_moved_gives_the_same_scores(lora_run, sample, tmp_path):
    source, settings = lora_run
    expected = dream_jax.load(source).answer(sample[:2])
    moved = shutil.move(settings["model.backbone"], tmp_path / "elsewhere")
    try:
        start_from(source, settings | {"model.backbone": moved, "train.seed": 1}, tmp_path / "run")
        assert dream_jax.load(tmp_path / "run").answer(sample[:2]) == expected
    finally:
        shutil.move(moved, settings["model.backbone"])


@pytest.mark.parametrize(
    "part, change", [("weights", {"seed": 1}), ("architecture", {"rope_theta": 500})]
)
def test_another_backbone_of_the_same_shapes_is_refused(part, change, lora_run, tmp_path):
    source, settings = lora_run
    other = write_llama(tmp_path / "other", **change)
    with pytest.raises(UserError, match=f"differs in its {part}"):
        start_from(source, settings | {"model.backbone": other}, tmp_path / "run")


def test_frozen_weights_that_the_seed_draws_need_the_same_seed(tmp_path):
    dream_jax.train(helpers.tiny(helpers.LLAMA_LORA | STANDING_STILL), "sample", tmp_path / "a")
    with pytest.raises(UserError, match=r"come from the seed, and config\.train\.seed was 0"):
        start_from(tmp_path / "a", helpers.LLAMA_LORA | {"train.seed": 1}, tmp_path / "b")


def test_other_wording_is_allowed_and_announced(lora_run, tmp_path, capsys):
    source, settings = lora_run
    start_from(source, settings | {"model.list_options": True}, tmp_path)
    assert "list_options was False and is now True, which may change" in capsys.readouterr().err


def test_an_int8_run_keeps_its_rounding_or_is_refused(lora_run, sample, tmp_path):
    settings, source = lora_run[1], tmp_path / "int8"
    brief = {"train.max_steps": 1, "train.learning_rate": 0.05, "train.eval_every": -1}
    dream_jax.train(
        helpers.tiny(settings | brief | {"model.frozen_dtype": "int8"}), "sample", source
    )
    with pytest.raises(UserError, match="frozen_dtype was 'int8' and is now 'auto'"):
        start_from(source, settings, tmp_path / "lora")
    start_from(source, settings | {"model.lora_rank": 0}, tmp_path / "full")
    assert_same_scores(tmp_path / "full", source, sample)


def assert_same_scores(run, source, sample):
    after, before = (
        [x.scores for x in dream_jax.load(each).answer(sample[:2])] for each in (run, source)
    )
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_a_second_stage_merges_the_adapter_and_adds_speakers(lora_run, sample, tmp_path, capsys):
    settings, first = lora_run[1], tmp_path / "first"
    start_from(lora_run[0], settings | {"model.speaker_embedding": False}, first)
    assert ": speakers." in capsys.readouterr().out.partition("Not kept")[2].splitlines()[0]
    start_from(first, settings | {"model.lora_rank": 0}, tmp_path / "second")
    said = capsys.readouterr().out
    assert "Taken as they were: head, likelihood." in said and "Started afresh: speakers." in said
    assert "adapter merged: blocks.*.kernel, blocks.*.scale, final_norm.scale, tokens." in said
    assert_same_scores(tmp_path / "second", first, sample)


def test_a_second_stage_may_have_a_new_head(tiny_run, tmp_path, capsys):
    source = tiny_run / "checkpoints/20"
    settings = STANDING_STILL | {"train.init_from": source}
    config = dream_jax.load_config("tiny", settings, [helpers.ROOT / "examples/dual_attention.py"])
    dream_jax.train(config, "sample", tmp_path)
    assert "Started afresh: duma_k, duma_q, duma_score, duma_v." in capsys.readouterr().out
    before, after = helpers.saved_arrays(source), helpers.saved_arrays(tmp_path / "checkpoints/1")
    kept = [name for name in before if name.startswith("params/") and name != "params/head"]
    assert all(np.array_equal(before[name], after[name]) for name in kept)
    assert not helpers.logged(tmp_path, "dev_accuracy")


def test_what_was_trained_is_never_frozen_and_so_lost(lora_run, tiny_run, tmp_path):
    for change in ({"model.lora_rank": 2}, {"model.frozen_layers": 1}):
        with pytest.raises(UserError, match=r"would freeze .* Export"):
            start_from(lora_run[0], lora_run[1] | change, tmp_path)
    with pytest.raises(UserError, match=r"would freeze .* Export"):
        start_from(tiny_run, {"model.frozen_layers": 1}, tmp_path)
    with pytest.raises(UserError, match="prompt adds other tokens"):
        start_from(tiny_run, {"model.prompt": "text"}, tmp_path)
