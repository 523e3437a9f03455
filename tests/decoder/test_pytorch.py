"""Against transformers, which is an optional extra."""

import re

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dream_jax
from dream_jax.decoder.backbone import tiny_tokenizer
from dream_jax.decoder.weights import hugging_face_tensors
from dream_jax.errors import UserError
from dream_jax.nn.dropout import Dropout
from dream_jax.storage.runs import find_checkpoint
from dream_jax.systems import new_learner
from dream_jax.workflows.export import export
from tests import helpers, plain_decoder

torch = pytest.importorskip("torch", reason="install the torch extra")
transformers = pytest.importorskip("transformers", reason="install the torch extra")

GPT = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 512, "vocab_size": 1024}
LLAMA = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 512,
    "vocab_size": 1024,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "gpt2": GPT,
    "openai-gpt": GPT,
    "llama": LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": False},
    "qwen2": LLAMA | {"tie_word_embeddings": True},
    "qwen3": LLAMA | {"head_dim": 16, "tie_word_embeddings": False},
}


def random_model(family, folder, **saving):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    tiny_tokenizer().save(str(folder / "tokenizer.json"))
    return model


def plain_learner(backbone):
    overrides = {"model.backbone": backbone, "model.prompt": "text"}
    return new_learner(helpers.tiny(overrides | {"model.speaker_embedding": False}), ())


def logits(learner, params, tokens):
    position = np.arange(tokens.shape[1])[None]
    batch = {"token": tokens, "position": position, "end": np.full(tokens.shape, tokens.shape[1])}
    model = learner.blueprint.bind(params)
    return model(batch, Dropout())[0] @ model.output_table.T


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match_on_random_models(family, tmp_path):
    theirs = random_model(family, tmp_path, max_shard_size="100KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    rng = np.random.default_rng(0)
    tokens = rng.integers(1024, size=(1, 140))  # More than one block of queries.
    direction = rng.normal(size=(1, 140, 1024)).astype(np.float32)
    expected = theirs(torch.tensor(tokens)).logits
    (expected * torch.tensor(direction)).sum().backward()

    learner = plain_learner(tmp_path)

    def objective(params):
        ours = logits(learner, params, tokens)
        return (ours * direction).sum(), ours

    grads, ours = jax.jit(jax.grad(objective, has_aux=True))(dict(learner.initial_values()))
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)
    converted = dict(hugging_face_tensors(grads, learner.backbone.architecture))
    helpers.assert_trees_close(converted, {k: v.grad.numpy() for k, v in theirs.named_parameters()})


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("openai-community/gpt2", 124_439_808), ("HuggingFaceTB/SmolLM2-135M", 134_515_008)],
)
def test_logits_match_on_real_weights(name, parameters):
    learner = plain_learner(name)
    params = {key: value.astype(np.float32) for key, value in learner.initial_values()}
    assert sum(value.size for key, value in params.items() if key != "head") == parameters
    text = "W: Is the pool open at 10:40?\nM: No, it isn't.<|endoftext|>"
    tokens = np.array([learner.backbone.tokenizer.encode(text).ids])
    assert learner.backbone.tokenizer.token_to_id("<|endoftext|>") not in tokens
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens)).logits
    np.testing.assert_allclose(logits(learner, params, tokens), expected, atol=1e-3, rtol=0)


def test_step_zero_of_the_likelihood_score_is_the_pretrained_model(tmp_path, sample):
    theirs = random_model("llama", tmp_path)
    overrides = {"model.backbone": tmp_path, "model.likelihood_init": 0.3, "train.row_length": 128}
    system = dream_jax.load("cpu", overrides)
    (answer,) = system.answer(sample[:1])
    expected = []
    for each in plain_decoder.sequences(plain_learner(tmp_path), sample[0]):
        tokens = torch.tensor(each.tokens)
        log_probs = theirs(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        expected.append(0.3 * log_probs[-each.option_size :].sum().item())
    assert answer.scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "config", "overrides"),
    [("qwen3", "cpu", {"model.frozen_layers": 1}), ("gpt2", "ftlmpp", {})],
)
def test_the_documented_lines_reproduce_an_exported_models_scores(
    family, config, overrides, tmp_path, sample
):
    random_model(family, tmp_path / "backbone")
    overrides = overrides | {"model.backbone": tmp_path / "backbone", "train.max_steps": 3}
    overrides |= {"train.learning_rate": 0.01, "train.row_length": 128}
    data = helpers.write_dream(tmp_path / "data.json", sample[:4])
    dream_jax.train(dream_jax.load_config(config, overrides), data, tmp_path / "run")
    export(find_checkpoint(tmp_path / "run"), tmp_path / "exported")

    page = (helpers.ROOT / "docs/backbones.md").read_text()
    lines = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec(lines.replace('"exported"', repr(str(tmp_path / "exported"))), names)
    question, system = sample[1], dream_jax.load(tmp_path / "run")
    turns = [(str(turn), turn.speaker == question.target) for turn in question.dialogue.turns]
    theirs = [names["score"](turns, question.text, option) for option in question.options]
    assert system.answer([question])[0].scores == pytest.approx(theirs, abs=1e-3)

    if config == "cpu":  # A LoRA checkpoint refers to its backbone, which must not change.
        assert not [
            k for k in helpers.saved_arrays(tmp_path / "run/checkpoints/3") if "kernel" in k
        ]
        path = tmp_path / "backbone/model.safetensors"
        save_file({name: 2 * tensor for name, tensor in load_file(path).items()}, path)
        with pytest.raises(UserError, match="not those that this checkpoint was trained on"):
            dream_jax.load(tmp_path / "run")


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
        list(plain_learner(tmp_path).initial_values())


def test_openai_gpt_reads_the_words_that_it_was_pretrained_on(tmp_path):
    random_model("openai-gpt", tmp_path)
    splitter = plain_learner(tmp_path).backbone.tokenizer.pre_tokenizer
    pieces = [word for word, _ in splitter.pre_tokenize_str("mr. li can't, he's at 7:30 p.m....")]
    assert pieces == ["mr.", "li", "ca", "n't", ",", "he", "'s", "at", "7:30", "p.m.", "..."]
