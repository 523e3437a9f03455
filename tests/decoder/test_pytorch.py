"""Against transformers, which is an optional extra."""

import json
import re

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import dream_jax
from dream_jax.choice import losses
from dream_jax.decoder import families
from dream_jax.errors import UserError
from dream_jax.nn import stacks
from dream_jax.nn.dropout import Dropout
from dream_jax.storage.runs import find_checkpoint
from dream_jax.systems import new_learner
from dream_jax.transformer.weights import hugging_face_tensors
from dream_jax.workflows.export import export
from tests import helpers, plain_decoder
from tests.decoder.random_models import (
    FAMILIES,
    byte_level,
    copied,
    log_likelihoods,
    random_model,
    sentencepiece_style,
    torch,
    transformers,
)
from tests.workflows.test_export_scores import assert_exported_scores

(PLUGIN_LINES,) = re.findall(
    r"```python\n(.*?)```", (helpers.ROOT / "docs/backbones.md").read_text(), re.DOTALL
)
ZERO_SHOT = {
    "model.prompt": "text",
    "model.score": "likelihood",
    "model.likelihood_init": 1,
    "model.head_init": 0,
    "model.dropout": 0,
    "model.lm_weight": 0,
    "train.rows": 1,
}


@pytest.fixture(scope="module")
def asked():
    """Two questions, so that most tokens' places in the row are not their positions."""
    return helpers.questions(
        [
            "W: The bus leaves at ten. Shall we walk to the shop?",
            "M: No, it is raining. Let us take a taxi.",
            "W: Then I will call one now.",
        ],
        ["What does the man want to do?", "Take a taxi.", "Take the bus at ten.", "Walk."],
        ["Where will the man go?", "To the shop.", "To the station.", "Home."],
    )


def zero_shot_config(backbone, overrides=None):
    return helpers.tiny(ZERO_SHOT | {"model.backbone": backbone} | (overrides or {}))


def assert_gradients_equal(grads, learner, theirs):
    ours = dict(hugging_face_tensors(stacks.by_layer(grads), learner.backbone.architecture))
    expected = {name: each.grad.numpy() for name, each in theirs.named_parameters()}
    fixed = {name: np.zeros(1) for name in ours if name.endswith("layer_scalar")}
    helpers.assert_trees_close(ours, expected | fixed)


LONG = ["olmo3", "ministral3", "gemma3_text", "gemma4_text", "gemma4_unified_text", "qwen3_5_text"]


@pytest.mark.parametrize("family", LONG)
def test_a_long_row_with_shots_equals_transformers(family, tmp_path, sample):
    """The layers are scanned, where they repeat."""
    theirs = random_model(family, tmp_path)
    settings = {"model.shots": 1, "model.shots_from": "sample", "model.scan_layers": True}
    engine = helpers.make_engine(zero_shot_config(tmp_path, settings))
    learner, some = engine.learner, sample[:15]
    examples = learner.encode(some)
    plan = max(examples.plan(1, 2048, np.random.default_rng(0)), key=lambda x: len(x.rows[0]))
    batch = examples.arrays(plan.rows, 2048)
    assert (batch["part"] > 0).sum() > 1024 and len(plan.rows[0]) > 1

    def objective(params, batch):
        outputs = learner.forward(params, batch, Dropout(), True)
        return losses.LOSSES["option_loss"].total(outputs, learner.config), outputs.score_BT

    params, _ = engine.initial_parameters()
    grads, (scores,) = jax.jit(jax.grad(objective, has_aux=True))(params, batch)
    answers = dict(examples.answers(plan.rows[0], np.asarray(scores)))
    flat = [each for n in answers for each in plain_decoder.sequences(learner, some[n])]
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(x.tokens) for x in flat], batch_first=True)
    log_probs = theirs(ids).logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])
    sums = [
        y[: len(x.tokens) - 1][-x.option_size :].sum() for x, y in zip(flat, log_probs, strict=True)
    ]
    expected = torch.stack(sums).view(len(answers), -1)
    np.testing.assert_allclose([x.scores for x in answers.values()], expected.detach(), 0, 1e-4)
    labels = torch.tensor([some[n].label for n in answers])
    torch.nn.functional.cross_entropy(expected, labels, reduction="sum").backward()
    assert_gradients_equal(grads, learner, theirs)


@pytest.mark.parametrize("family", [each for each in FAMILIES if each not in LONG])
def test_log_likelihoods_and_gradients_match_on_random_models(family, tmp_path, asked):
    theirs, function = random_model(family, tmp_path, max_shard_size="100KB"), None
    assert (tmp_path / "model.safetensors.index.json").exists()
    for tokenizer in (byte_level(), sentencepiece_style()):
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        learner = new_learner(zero_shot_config(tmp_path))
        if family == "openai-gpt":  # It has its own split into words.
            tokenizer = learner.backbone.tokenizer
        expected = torch.stack([log_likelihoods(theirs, tokenizer, each) for each in asked])
        theirs.zero_grad()
        (-expected.log_softmax(-1)[:, 0].sum()).backward()

        def objective(params, batch, learner=learner):
            outputs = learner.forward(params, batch, Dropout(), True)
            return losses.LOSSES["option_loss"].total(outputs, learner.config), outputs.score_BT

        function = function or jax.jit(jax.grad(objective, has_aux=True))
        examples = learner.encode(asked)
        ((row,),) = [plan.rows for plan in examples.plan(1, 256, None)]
        grads, (scores,) = function(dict(learner.initial_values()), examples.arrays([row], 256))
        answers = dict(examples.answers(row, np.asarray(scores)))
        ours = [answers[n].scores for n in range(len(asked))]
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-3, rtol=0)
        assert_gradients_equal(grads, learner, theirs)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("openai-community/gpt2", 124_439_808), ("HuggingFaceTB/SmolLM2-135M", 134_515_008)],
)
def test_logits_match_on_real_weights(name, parameters):
    overrides = {"model.backbone": name, "model.prompt": "text", "model.speaker_embedding": False}
    learner = new_learner(helpers.tiny(overrides))
    params = {key: value.astype(np.float32) for key, value in learner.initial_values()}
    assert sum(value.size for key, value in params.items() if key != "head") == parameters
    text = "W: Is the pool open at 10:40?\nM: No, it isn't.<|endoftext|>"
    tokens = np.array([learner.backbone.tokenizer.encode(text).ids])
    assert learner.backbone.tokenizer.token_to_id("<|endoftext|>") not in tokens
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens)).logits
    model = learner.blueprint.bind(params)
    ours = model(tokens, plain_decoder.causal(tokens), Dropout())[0] @ model.output_table.T
    np.testing.assert_allclose(ours, expected, atol=1e-3, rtol=0)


_LORA = ZERO_SHOT | {"model.lora_rank": 4}


def test_a_family_from_a_plugin_trains_reopens_and_exports(tmp_path, asked):
    settings = FAMILIES["mistral"] | {"head_dim": 8}
    settings["layer_types"] = ["full_attention", "sliding_attention"]
    random_model("ministral", tmp_path / "backbone", settings=settings)
    overrides = _LORA | {"model.backbone": tmp_path / "backbone", "train.max_steps": 2}
    with pytest.raises(UserError, match=r"'ministral' is not supported.*plug-in"):
        new_learner(helpers.tiny(overrides))

    plugin, run = tmp_path / "ministral.py", tmp_path / "run"
    plugin.write_text(PLUGIN_LINES)
    data = helpers.write_dream(tmp_path / "data.json", asked)
    config = dream_jax.load_config("tiny", overrides | {"train.warmup": 0}, [plugin])
    dream_jax.train(config, data, run)
    assert_exported_scores(run, tmp_path / "exported", [plugin])

    # A LoRA checkpoint refers to its backbone, which must not change.
    assert not [name for name in helpers.saved_arrays(run / "checkpoints/2") if "kernel" in name]
    path, name = tmp_path / "backbone/model.safetensors", "model.layers.0.mlp.up_proj.weight"
    tensors = load_file(path)
    assert not np.array_equal(
        load_file(tmp_path / "exported/model.safetensors")[name], tensors[name]
    )
    save_file({name: 2 * tensor for name, tensor in tensors.items()}, path)
    for attempt in (dream_jax.load, lambda run: export(find_checkpoint(run), tmp_path / "again")):
        with pytest.raises(UserError, match="not those that this checkpoint was trained on"):
            attempt(run)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_5_text", {"model.frozen_dtype": "int8", "mesh.tensor": 2, "mesh.fsdp": 2}),
        ("gemma4_text", {"model.remat": True, "model.frozen_layers": 1, "mesh.fsdp": 4}),
    ],
)
def test_a_hybrid_trains_on_a_mesh_and_exports(family, settings, tmp_path, asked):
    random_model(family, tmp_path / "backbone")
    overrides = _LORA | settings | {"model.backbone": tmp_path / "backbone", "train.warmup": 0}
    data, run = helpers.write_dream(tmp_path / "data.json", asked), tmp_path / "run"
    arguments = [
        "--config=tiny",
        f"--data={data}",
        f"--workdir={run}",
        "--config.train.max_steps=2",
    ]
    helpers.command("train", *arguments, *helpers.as_flags(overrides), devices=4)
    assert_exported_scores(run, tmp_path / "exported")


def test_dora_equals_pefts_and_exports_as_one_matrix(tmp_path, asked):
    peft = pytest.importorskip("peft")
    theirs = random_model("qwen2", tmp_path)  # Some of its maps have biases.
    overrides = _LORA | {"model.backbone": tmp_path}
    config = dream_jax.load_config("tiny", overrides, [helpers.ROOT / "examples/dora.py"])
    learner, rng = new_learner(config), np.random.default_rng(0)
    values = dict(learner.initial_values())
    settings = peft.LoraConfig(r=4, lora_alpha=16, use_dora=True, target_modules="all-linear")
    peft.inject_adapter_in_model(settings, theirs)

    def as_theirs(values):
        """Each is named and transposed as its matrix is."""
        leaves = {"a": "lora_A", "b": "lora_B", "length": "lora_magnitude_vector"}
        for leaf, their_leaf in leaves.items():
            ending = f"lora_{leaf}"
            own = {k.replace(ending, "kernel"): x for k, x in values.items() if k.endswith(ending)}
            for name, value in hugging_face_tensors(own, learner.backbone.architecture):
                yield name.replace(".weight", f".{their_leaf}.default.weight"), value

    trained = {
        k: x + 0.1 * rng.normal(size=x.shape).astype("f")
        for k, x in values.items()
        if ".lora_" in k
    }
    for name, value in as_theirs(trained):
        start = theirs.get_parameter(name).data
        start.copy_(torch.tensor(value) + (start if "magnitude" in name else 0))
    expected = torch.stack([log_likelihoods(theirs, byte_level(), each) for each in asked])
    (-expected.log_softmax(-1)[:, 0].sum()).backward()

    examples = learner.encode(asked)
    batch = examples.arrays([(0,)], 256)

    def objective(trained):
        outputs = learner.forward(values | trained, batch, Dropout(), True)
        return losses.LOSSES["option_loss"].total(outputs, config), outputs.score_BT

    grads, (scores,) = jax.jit(jax.grad(objective, has_aux=True))(trained)
    ours = [answer.scores for _, answer in examples.answers((0,), np.asarray(scores))]
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4, rtol=0)
    helpers.assert_trees_close(
        dict(as_theirs(grads)),
        {name: x.grad.numpy() for name, x in theirs.named_parameters() if x.requires_grad},
    )
    layer, name = theirs.model.layers[0].mlp.up_proj, "blocks.0.mlp.up"
    layer.merge()
    own = {leaf: trained[f"{name}.lora_{leaf}"] for leaf in ("a", "b", "length")}
    merged = learner.adapter.merged(values[f"{name}.kernel"], own)
    np.testing.assert_allclose(merged, layer.base_layer.weight.T, atol=1e-5)


@pytest.mark.parametrize("stored", ["own head", "copy", "head alone"])
def test_a_config_that_says_tied_is_read_as_transformers_reads_it(stored, tmp_path, asked, capfd):
    random_model("llama", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tensors = load_file(tmp_path / "model.safetensors")
    if stored != "own head":
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    if stored == "head alone":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})

    (answer,) = dream_jax.load(zero_shot_config(tmp_path)).answer(asked[:1])
    assert ("lm_head of its own" in capfd.readouterr().err) == (stored == "own head")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = log_likelihoods(theirs, byte_level(), asked[0])
    assert answer.scores == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_key_that_is_left_out_takes_transformers_value(family):
    """transformers writes every key out, and in its newer spelling."""
    own = FAMILIES[family]
    shortened = [{key: x for key, x in own.items() if key != left_out} for left_out in own]
    if "layer_types" in own:  # These families' other settings must agree with such keys.
        tied = {"layer_types", "num_hidden_layers", "num_attention_heads"}
        tied |= {"vocab_size", "vocab_size_per_layer_input"}
        shortened = [each for each in shortened if tied & own.keys() <= each.keys()]
    usual_names = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 13}
    for settings in [{}, own, usual_names, *shortened]:
        written = transformers.AutoConfig.for_model(family, **copied(settings)).to_dict()
        ours, theirs = (
            families.read_architecture(each | {"model_type": family}, "x", families.FAMILIES)
            for each in (settings, written)
        )
        assert ours == theirs, settings
        families.refuse_unknown(written, "x", families.FAMILIES)


def test_openai_gpt_reads_the_words_that_it_was_pretrained_on(tmp_path):
    random_model("openai-gpt", tmp_path)
    tokenizer = new_learner(zero_shot_config(tmp_path)).backbone.tokenizer
    typed, plain = "\u201cdon\u2019t\u201d \u2014 no\u2026", '"don\'t" - no...'
    assert tokenizer.encode(typed).ids == tokenizer.encode(plain).ids
    splitter = tokenizer.pre_tokenizer
    pieces = [word for word, _ in splitter.pre_tokenize_str("mr. li can't, he's at 7:30 p.m....")]
    assert pieces == ["mr.", "li", "ca", "n't", ",", "he", "'s", "at", "7:30", "p.m.", "..."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("model.norm.weight"), "lacks 1 tensors, such as norm.weight"),
        (lambda t: t.update(extra=np.zeros(1)), "nothing uses: extra"),
        (lambda t: t.update({"model.norm.weight": np.zeros(3)}), "shape of model.norm.weight"),
    ],
)
def test_a_missing_unused_or_misshapen_tensor_is_an_error(change, message, tmp_path):
    random_model("llama", tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=message):
        list(new_learner(zero_shot_config(tmp_path)).initial_values())


def test_only_special_tokens_that_no_text_gives_may_lie_beyond_the_table(tmp_path):
    random_model("gemma3_text", tmp_path, settings=FAMILIES["gemma3_text"] | {"vocab_size": 1024})
    tokenizer = Tokenizer.from_str(byte_level().to_str())
    tokenizer.add_special_tokens(["<image>"])
    assert tokenizer.token_to_id("<image>") == 1024
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert new_learner(zero_shot_config(tmp_path)).backbone.tokenizer.get_vocab_size() == 1024
    tokenizer.add_tokens(["zebra"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UserError, match="more tokens than the model has rows"):
        new_learner(zero_shot_config(tmp_path))
