import contextlib
import dataclasses
import math
import shlex
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dream_jax
from dream_jax.data.mixtures import Portion, TrainingData, parse_mix, share_of
from dream_jax.data.types import Dialogue, Turn, data_hash
from dream_jax.errors import UserError
from dream_jax.systems import new_learner
from dream_jax.training import distributed
from dream_jax.training.schedule import Schedule
from dream_jax.workflows.training_data import load_training_data
from tests import helpers


def backwards(questions):
    """Another data set with the same ids, and two options for each question."""
    dialogues = {
        d: Dialogue(d.id, tuple(Turn(t.speaker, t.text[::-1][:40]) for t in d.turns[:4]))
        for d in (q.dialogue for q in questions)
    }
    return [
        dataclasses.replace(
            q, dialogue=dialogues[q.dialogue], options=("No.", q.options[q.label]), label=1
        )
        for q in questions
    ]


@pytest.fixture
def other(sample, tmp_path):
    folder = tmp_path / "it's 2*other, +"
    helpers.write_dream(folder / "train.json", backwards(sample[:45]))
    helpers.write_dream(folder / "dev.json", backwards(sample[-6:]))
    return folder


def loaded(data="sample", **keys):
    config = helpers.tiny({f"train.{key}": value for key, value in keys.items()})
    return load_training_data(config, data)[0]


ODD_NAMES = st.lists(st.sampled_from("a2.*,+ '\"\\#?=&:/\u00e9"), min_size=1).map("".join)


@settings(max_examples=50)
@given(ODD_NAMES, ODD_NAMES)
def test_any_name_can_be_mixed_in(first, second):
    mix = f"0.5*{shlex.quote(first)} {shlex.quote('1e1*' + second)}"
    assert parse_mix(mix) == [(first, 0.5), (second, 10)]


@pytest.mark.parametrize(
    ("mix", "share"),
    [("{}", 45 / 105), ("1*{}", 0.5), ("3*{}", 0.75), ("0.1*{} 0.9*sample", 0.1), ("0*{}", 0)],
)
def test_the_shares_of_the_batches_match_the_weights(mix, share, other):
    mix = mix.format(shlex.quote(str(other)))
    config = helpers.tiny({"train.mix": mix, "train.max_steps": 0, "train.epochs": 10})
    data = load_training_data(config, "sample")[0]
    options = Counter(
        len(branch.options)
        for step in Schedule(new_learner(config), data).steps(0)
        for row in step.plan.rows
        for tree in row
        for branch in step.examples.trees[tree].branches
    )
    assert options[2] / options.total() == pytest.approx(share, abs=0.015)
    assert list(data.other_dev) == [str(other)]


@settings(max_examples=25)
@given(st.fractions(Fraction(1, 2), 200, max_denominator=7), st.integers(0, 3))
def test_a_set_is_used_up_before_any_of_it_comes_again(sample, per_epoch, seed):
    data = TrainingData(sample, [], [Portion(sample, per_epoch)], seed=seed)
    drawn = [str(question) for n in range(5) for question in data.epoch(n)]
    assert len(drawn) == int(5 * per_epoch)
    for start in range(0, len(drawn), len(sample)):
        assert max(Counter(drawn[start : start + len(sample)]).values()) == 1
    assert data_hash(data.epoch(3)) == data_hash(dataclasses.replace(data).epoch(3))


def test_a_mixture_resumes_bit_identically_and_scores_each_set(other, tmp_path, monkeypatch):
    keys = {"train.mix": f"0.5*{shlex.quote(str(other))}", "train.data_share": 0.3}
    config = helpers.tiny(keys | {"train.shuffle_options": True, "train.eval_every": 20})
    dream_jax.train(config, "sample", tmp_path / "whole")
    with monkeypatch.context() as patch:
        stop = contextlib.nullcontext(iter([False] * 10 + [True]).__next__)
        patch.setattr(distributed, "stop_requests", lambda: stop)
        assert not dream_jax.train(config, "sample", tmp_path / "cut")
    schedule = Schedule(new_learner(config), load_training_data(config, "sample")[0])
    assert next(schedule.steps(11)).epochs > 1
    assert dream_jax.train(config, "sample", tmp_path / "cut")
    helpers.assert_identical(tmp_path / "whole/checkpoints/20", tmp_path / "cut/checkpoints/20")

    system = dream_jax.load(tmp_path / "cut/checkpoints/20")
    own, theirs = (dream_jax.evaluate(system, data) for data in ("sample", other))
    for key, result in (("dev_accuracy", own), (f"dev_accuracy/{other}", theirs)):
        assert helpers.logged(tmp_path / "cut", key) == [(20, result.metrics["accuracy"])]
    rows = own.rows
    losses = [math.log(sum(map(math.exp, row.scores))) - row.scores[row.label] for row in rows]
    assert helpers.logged(tmp_path / "cut", "dev_loss") == [(20, pytest.approx(sum(losses) / 20))]

    helpers.write_dream(other / "train.json", dream_jax.load_questions(other, "train")[1:])
    with pytest.raises(UserError, match="train data has changed"):
        dream_jax.train(config, "sample", tmp_path / "cut")


def test_a_reader_knows_the_words_of_every_set_and_their_option_counts(other):
    keys = {"train.mix": f"0.2*{shlex.quote(str(other))}", "knowledge.vectors": ""}
    config = dream_jax.load_config("sar", keys | {"reader.hidden": 4})
    data = load_training_data(config, "sample")[0]
    examples, _ = Schedule(new_learner(config, data.train), data).epoch(2)
    arrays = examples.arrays([(n,) for n in range(72)], 1536)
    assert Counter(arrays["options"].any(-1).sum(-1).tolist()) == {3: 60, 2: 12}
    assert (arrays["passage"] != 1).all()  # The id of an unknown word.


def test_gbdtpp_fits_on_a_mixture(other, tmp_path, capsys):
    keys = {"train.mix": f"2*{shlex.quote(str(other))}", "boosting.rounds": 2}
    keys |= {"knowledge.vectors": "", "features.rules": False, "features.position": False}
    dream_jax.train(dream_jax.load_config("gbdtpp", keys), "sample", tmp_path / "run")
    output = capsys.readouterr().out
    assert f"66.7% from {other}: 120 questions" in output and f"6 questions of {other}" in output


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ("it's", "Put quotes"),
        ("-1*sample", "no data at '-1\\*sample'.*WEIGHT\\*NAME"),
        ("sample 2*sample", "twice"),
        ("0*sample", "above 0"),
        ("1e9*{}", "Lower its weight"),
    ],
)
def test_a_bad_mixture_is_refused(mix, message, other):
    with pytest.raises(UserError, match=message):
        loaded(mix=mix.format(shlex.quote(str(other))))


def test_shares_of_the_data_are_seeded_nested_and_whole_dialogues(sample):
    def dialogues(questions):
        return {question.dialogue.id for question in questions}

    quarter, half = (loaded(data_share=share).epoch(0) for share in (0.25, 0.5))
    assert dialogues(quarter) < dialogues(half)
    assert len(dialogues(half)) == round(len(dialogues(sample)) / 2)
    assert list(map(str, half)) == [str(q) for q in sample if q.dialogue.id in dialogues(half)]
    assert dialogues(loaded(data_share=0.5, seed=1).train) != dialogues(half)
    assert len(dialogues(share_of(sample, 1e-9, 0))) == 1
