"""The packed step against one plain sequence for each option."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax.choice.backbone import BUILT_IN, load_shape, tiny_tokenizer
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.data.types import without_dialogues
from dream_jax.decoder import vocabulary
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.training.engine import Engine
from tests import helpers, plain_decoder

UNEVEN = helpers.questions(
    ["W: Tea or coffee?", "M: Tea, please."],
    ("What does he want?", "Tea.", "Coffee."),
    ("What does he say?", "Please.", "No.", "Thank you very much.", "Nothing"),
)
NO_DROPOUT = {"model.dropout": 0}
MODELS = {
    "gpt2": {},
    "llama-lora": helpers.LLAMA_LORA | {"model.length_normalisation": "characters"},
}


def whole_batch(examples, length=256):
    rows = [
        row for plan in examples.plan(99, length, np.random.default_rng(0)) for row in plan.rows
    ]
    return BatchPlan(rows, len(rows), length)


@pytest.fixture(scope="module", params=MODELS)
def exact(request):
    engine = helpers.make_engine(helpers.tiny(MODELS[request.param] | NO_DROPOUT))
    return engine, *helpers.perturbed(engine)


def assert_equals_plain(engine, params, frozen, asked):
    examples = engine.learner.encode(asked)
    assert len(examples.trees) < len(asked)

    def plain(params):
        return plain_decoder.loss_and_scores(engine.learner, params | frozen, asked)

    (loss, scores), expected = jax.jit(jax.value_and_grad(plain, has_aux=True))(params)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, whole_batch(examples))
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    helpers.assert_trees_close(grads, expected)
    packed = [
        score for answer in engine.answer(params | frozen, examples) for score in answer.scores
    ]
    np.testing.assert_allclose(packed, scores, atol=1e-4)
    return grads


def test_scores_loss_and_gradients_equal_one_sequence_per_option(exact, sample):
    assert_equals_plain(*exact, [*sample[:6], *UNEVEN, *without_dialogues(sample[6:8])])


def test_under_lora_the_added_tokens_train(sample):
    settings = helpers.LLAMA_LORA | NO_DROPOUT | {"model.prompt": "tokens"}
    engine = helpers.make_engine(helpers.tiny(settings))
    grads = assert_equals_plain(engine, *helpers.perturbed(engine), [*sample[:2], *UNEVEN])
    assert np.abs(grads["added_tokens"]).max(1).min() > 1e-3
    old = engine.learner.to_json() | {"format_version": 2}
    assert "added_tokens" not in ChoiceLearner.saved(engine.learner.config, old).shapes


def test_changing_an_option_or_a_question_moves_no_other_score(exact, sample):
    engine, params, frozen = exact

    def scores(asked):
        answers = engine.answer(params | frozen, engine.learner.encode([*asked, *sample[:4]]))
        return np.array([score for answer in answers for score in answer.scores])

    first, second = UNEVEN
    before = scores([first, second])
    option = dataclasses.replace(first, options=("A much longer option than before.", "Coffee."))
    assert np.flatnonzero(np.abs(scores([option, second]) - before) > 1e-4).tolist() == [0]
    question = dataclasses.replace(first, text="And what is it that the man would like?")
    assert np.flatnonzero(np.abs(scores([question, second]) - before) > 1e-4).tolist() == [0, 1]


def test_every_question_is_scored_once_at_any_batch_size(exact, sample):
    engine, params, frozen = exact
    examples = engine.learner.encode(sample)
    for rows, length in [(1, 16), (3, 100), (7, 256), (64, 512)]:
        seen = [
            index
            for plan in examples.plan(rows, length, None)
            for row in plan.rows
            for index, _ in examples.answers(row, np.zeros(plan.length))
        ]
        assert sorted(seen) == list(range(len(sample)))
    together = engine.answer(params | frozen, examples)
    (alone,) = engine.answer(params | frozen, engine.learner.encode(sample[-1:]))
    assert together[-1].scores == pytest.approx(alone.scores, abs=1e-4)


def test_accumulation_chunked_logits_and_remat_change_no_gradient(sample, monkeypatch):
    engine = helpers.make_engine(helpers.tiny())  # With dropout on.
    params, frozen = helpers.perturbed(engine)
    examples = engine.learner.encode(sample)
    plan = BatchPlan([(0, 1), (2,), (3,)], 3, 256)
    assert len(set(examples.arrays(plan.rows, 256)["target"].sum(1))) > 1
    expected, expected_metrics = helpers.gradients(engine, params, frozen, examples, plan)

    monkeypatch.setattr(vocabulary, "MAX_LOGIT_BYTES", 400_000)
    engine = helpers.make_engine(helpers.tiny({"model.remat": True}))
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan, accumulation=2)
    helpers.assert_trees_close(grads | metrics, expected | expected_metrics)


def test_remat_frees_the_activations_of_unrolled_layers(tmp_path):
    shape = BUILT_IN["tiny-llama"] | {"num_hidden_layers": 6}
    (tmp_path / "config.json").write_text(json.dumps(shape))

    def scratch_bytes(remat):
        settings = {"model.backbone": str(tmp_path), "model.remat": remat, "model.lm_weight": 0}
        settings["model.scan_layers"] = False
        config, device = helpers.tiny(settings), jax.devices()[0]
        engine = Engine(ChoiceLearner(config, load_shape(config), device), [device])
        plan, examples = BatchPlan([], 2, 256), engine.learner.encode([])
        step = engine.train_step.lower(*engine.abstract_arguments(examples, plan, True)).compile()
        return step.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(remat=True) < scratch_bytes(remat=False) / 2


def test_one_question_gets_a_small_shape_from_a_few_sizes(exact):
    engine, lengths = exact[0], set()
    for words in range(1, 250, 7):
        examples = engine.learner.encode(
            helpers.questions(["M:" + " a" * words], ("Hm?", "A", "B"))
        )
        (plan,) = engine.scoring_plans(examples)
        assert plan.size == 1 and 0 <= plan.length - examples.sizes[0] < max(32, plan.length / 4)
        lengths.add(plan.length)
    assert len(lengths) <= 10


def test_openai_gpt_keeps_its_forward_pass_exact_under_bfloat16(sample, tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(BUILT_IN["tiny-gpt2"] | {"model_type": "openai-gpt"})
    )
    tiny_tokenizer().save(str(tmp_path / "tokenizer.json"))
    settings = {"model.backbone": tmp_path, "model.pretrained": False, "model.lm_weight": 0}
    found = []
    for dtype in ("float32", "bfloat16"):
        engine = helpers.make_engine(helpers.tiny(settings | {"model.dtype": dtype}))
        examples = engine.learner.encode(sample[:2])
        found.append(
            helpers.gradients(engine, *helpers.perturbed(engine), examples, whole_batch(examples))
        )
    (exact, before), (rounded, after) = found
    assert after["loss"] == pytest.approx(before["loss"], abs=1e-5)
    name = "blocks.0.mlp.up.kernel"
    assert 1e-4 < np.linalg.norm(rounded[name] - exact[name]) / np.linalg.norm(exact[name]) < 0.02


def test_frozen_matrices_keep_their_files_type_or_take_int8(sample):
    settings = {"model.backbone": "tiny-llama", "model.prompt": "text", "model.score": "likelihood"}
    exact, rounded = (
        dream_jax.load("tiny", settings | {"model.frozen_dtype": x}).answer(sample[:1])[0].scores
        for x in ("auto", "int8")
    )
    assert 1e-6 < np.abs(np.subtract(exact, rounded)).max() < 0.02
    stored = np.ones((64, 64), jax.numpy.bfloat16)
    engine = helpers.make_engine(helpers.tiny(helpers.LLAMA_LORA))
    assert engine.place("blocks.0.attention.query.kernel", stored).dtype == stored.dtype
    with pytest.raises(UserError, match="needs frozen weights"):
        helpers.make_engine(helpers.tiny({"model.frozen_dtype": "int8"})).initial_parameters()


def test_dropout_drops_at_its_rate_and_independently():
    dropout = Dropout(np.array([1, 2], np.uint32))
    outputs = np.concatenate([dropout.at(n)(np.ones((2, 100_000)), 0.1) for n in range(3)])
    assert np.abs((outputs == 0).mean(1) - 0.1).max() < 0.004
    assert np.abs(outputs.mean(1) - 1).max() < 0.005
    streams = np.concatenate([outputs[:, 1:], outputs[:1, :-1]])  # The last is the first, shifted.
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 0.015
