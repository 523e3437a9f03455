"""Shots, letters and the speaker methods, against one plain sequence for each option."""

import json
import re
import shutil
import textwrap

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.data.types import without_dialogues
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.prompting.chat import read_chat
from dream_jax.storage import hub
from dream_jax.systems import new_learner
from tests import helpers, plain_decoder

SHOTS = {"model.prompt": "text", "model.shots": 2, "model.shots_from": "sample"}
MEETING = helpers.questions(
    ["Ann: Hello.", "M: Hi.", "Bob: Tea?", "Eve: No.", "Ann: Yes."],
    ("What does Ann want?", "Tea.", "Nothing."),
    ("Who says no?", "Eve.", "Bob.", "The man.", "Ann."),
    ("What does the man say?", "Hi.", "No."),
)


def batches(overrides, questions):
    examples = new_learner(helpers.tiny(overrides)).encode(questions)
    plans = examples.plan(2, 256, np.random.default_rng(0))
    return [examples.arrays(plan.rows, plan.length) for plan in plans]


def test_shots_letters_and_roles_equal_one_sequence_per_option(sample):
    overrides = SHOTS | {"model.shots": 1, "model.answer_with": "letter", "model.dropout": 0}
    overrides |= {"model.speaker_method": "roles", "model.spell_speakers": True}
    engine = helpers.make_engine(helpers.tiny(overrides | {"model.score": "likelihood"}))
    params, frozen = helpers.perturbed(engine)
    asked = [sample[0], *MEETING, *without_dialogues(sample[6:7])]
    examples = engine.learner.encode(asked)
    plan = BatchPlan([(0,), (1, 2)], 2, 512)
    assert len(examples.trees) == 3 and examples.prefix > 20

    def plain(params):
        return plain_decoder.loss_and_scores(engine.learner, params, asked)

    (loss, _), expected = jax.jit(jax.value_and_grad(plain, has_aux=True))(params)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan)
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    helpers.assert_trees_close(grads, expected)
    assert np.abs(grads["speakers"]).max(1).min() > 1e-5  # Each of the five roles was used.


def test_the_released_codes_third_segment_and_table_dropout(sample, monkeypatch):
    """The reference has no dropout, and is given tables that are already masked."""
    overrides = {"model.speaker_method": "three_segments", "model.table_dropout": True}
    engine = helpers.make_engine(helpers.tiny(overrides | {"model.dropout": 0.25}))
    (params, frozen), examples = helpers.perturbed(engine), engine.learner.encode(sample[:2])
    plan = BatchPlan([(n,) for n in range(len(examples.trees))], len(examples.trees), 256)
    monkeypatch.setattr("dream_jax.training.engine.Dropout", lambda _, key: Dropout(None, key))
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan, accumulation=2)
    # The loss reads every entry of the output table, so only a dropped one has no gradient.
    assert np.mean(grads["tokens"] == 0) == pytest.approx(0.25, abs=0.01)

    def plain(params):
        tables = ("tokens", "positions", "speakers")
        masked = {name: params[name] * (grads[name] != 0) / 0.75 for name in tables}
        return plain_decoder.loss_and_scores(engine.learner, params | masked, sample[:2])[0]

    loss, expected = jax.jit(jax.value_and_grad(plain))(params)
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    helpers.assert_trees_close(grads, expected)


def test_roles_keep_the_batches_of_a_model_with_no_speakers(sample):
    plain = batches({"model.speaker_embedding": False}, sample)
    assert len(plain) < len(batches({}, sample))
    for ours, theirs in zip(batches({"model.speaker_method": "roles"}, sample), plain, strict=True):
        assert ours.pop("speakers").any()
        np.testing.assert_equal(ours, theirs)


def test_trees_only_has_the_batches_of_ftlmpp_and_the_scores_of_ftlm(sample):
    overrides = {"model.speaker_method": "trees_only"}
    np.testing.assert_equal(batches(overrides, sample), batches({}, sample))
    ours, plain = (
        [each.scores for each in dream_jax.load(helpers.tiny(own)).answer(sample[:4])]
        for own in (overrides, {"model.speaker_embedding": False})
    )
    np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_spelling_never_makes_two_speakers_one():
    asked = helpers.questions(["W: a", "F: b", "M: c", "Bob: d"], ("Who?", "x", "y"))
    shown = new_learner(helpers.tiny({"model.spell_speakers": True})).encode(asked).show()
    assert re.findall(r"(\w+): [a-d]", shown) == ["W", "F", "Man", "Bob"]


def test_shots_follow_the_seed_and_stand_once_in_a_row(sample):
    def shots(overrides):
        drawn = new_learner(helpers.tiny(SHOTS | overrides)).prompter.wording.shots
        return [(each.dialogue.id, each.text) for each in drawn]

    five = shots({"model.shots": 5})
    assert set(five) <= {(q.dialogue.id, q.text) for q in sample} and len(dict(five)) == 5
    assert shots({}) == five[:2] != shots({"train.seed": 1})
    found = batches(SHOTS, dream_jax.load_questions("sample", "dev"))
    assert all((batch["position"] == 1).sum(1).max() == 1 for batch in found)
    assert max(batch["target"].sum(1).max() for batch in found) > 3


def test_a_checkpoint_carries_its_shots_and_results_name_them(sample, tmp_path):
    data = helpers.write_dream(tmp_path / "data/train.json", sample).parent
    config = helpers.tiny(SHOTS | {"model.shots_from": data, "model.answer_with": "letter"})
    learner = new_learner(config)
    shutil.rmtree(data)
    again = ChoiceLearner.saved(config, json.loads(json.dumps(learner.to_json())))
    assert again.resources == learner.resources
    assert again.resources["shots"] == "; ".join(map(str, learner.prompter.wording.shots))
    one = "M: {first turn}\nW: {second turn}\nQuestion: {question}\n"
    one += "Options:\nA. {option}\nB. {rival}\nAnswer: A"
    assert again.resources["prompt"] == f"{one}\n\n{one}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.shots_from": ""}, "Name that data"),
        ({"model.shots": 900}, "Lower config.model.shots from 900"),
        ({"model.max_tokens": 40}, "the shots.*Lower config.model.shots"),
        ({"model.prompt": "tokens"}, "Shots are plain text"),
        ({"model.prompt": "chat"}, "no chat template"),
    ],
)
def test_what_cannot_be_prompted_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        new_learner(helpers.tiny(SHOTS | overrides)).encode(MEETING)


@pytest.mark.parametrize(
    "contents",
    [
        {"chat_template": "T", "bos_token": {"content": "<s>"}, "add_bos_token": True},
        {"chat_template": [{"name": "default", "template": "T"}], "bos_token": "<s>"},
        {"bos_token": "<s>"},
    ],
)
def test_a_template_is_found_wherever_transformers_saves_it(contents, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(contents))
    model = hub.find_model(str(tmp_path), "", weights=False)
    if "chat_template" not in contents:
        with pytest.raises(UserError, match="no chat template"):
            read_chat(model.tokenizer_settings(), "mine")
        (tmp_path / "chat_template.jinja").write_text("T")
    assert read_chat(model.tokenizer_settings(), "mine") == {
        "chat_template": "T",
        "bos_token": "<s>",
    }


@pytest.mark.parametrize(
    "overrides",
    [{}, {"model.prompt": "text"}, {"model.prompt": "text", "model.answer_with": "letter"}],
)
def test_the_docs_print_each_prompt_as_the_results_name_it(overrides):
    pattern = new_learner(helpers.tiny(overrides)).resources["prompt"]
    page = (helpers.ROOT / "docs/prompting.md").read_text()
    assert f"\n\n{textwrap.indent(pattern, '    ')}\n\n" in page
