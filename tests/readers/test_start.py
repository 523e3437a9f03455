"""What a reader does before it has learned anything, and what training leaves alone."""

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax.systems import new_learner
from tests import helpers

COUNT = 200


@pytest.fixture(scope="module")
def asked():
    """Only the first option repeats words of its dialogue."""
    rng = np.random.default_rng(0)
    found = []
    for n in range(COUNT):
        words = [f"word{each}" for each in rng.permutation(2000)[:12]]
        options = [" ".join(words[start : start + 3]) for start in (1, 6, 9)]
        found += helpers.questions([" ".join(words[:6])], ("Which?", *options), name=str(n))
    return found


def started(name, asked, overrides):
    config = dream_jax.load_config(name, {"knowledge.vectors": ""} | overrides)
    learner = new_learner(config, asked)
    params = {key: np.float32(value) for key, value in learner.initial_values()}
    return learner, params, learner.encode(asked).arrays([(n,) for n in range(COUNT)], 8)


@pytest.mark.parametrize("name", ["sar", "gar", "comatch"])
@pytest.mark.parametrize("start", ["matching", "random"])
def test_only_the_matching_start_singles_out_the_option_that_the_dialogue_holds(name, start, asked):
    learner, params, batch = started(name, asked, {"reader.start": start})
    scores = np.asarray(jax.jit(learner.scores)(params, batch))
    # Co-Matching's last layers are random, so a match may at first raise a score or lower it.
    share = max((scores.argmax(1) == 0).mean(), (scores.argmin(1) == 0).mean())
    assert share > 0.9 if start == "matching" else share < 0.6


def test_frozen_vectors_stay_as_they_were_and_need_no_state_and_no_file(sample, tmp_path):
    (vectors := tmp_path / "vectors.txt").write_text("tea 1 0\nthe 0 2")
    data, run = helpers.write_dream(tmp_path / "data.json", sample[:2]), tmp_path / "run"
    keys = {"knowledge.vectors": vectors, "reader.hidden": 2, "train.weight_decay": 10}
    config = dream_jax.load_config("sar", keys | {"train.max_steps": 1})
    before = dict(new_learner(config, sample[:2]).initial_values())
    dream_jax.train(config, data, run)
    vectors.unlink()
    config.train.max_steps = 2
    dream_jax.train(config, data, run)
    saved = helpers.saved_arrays(run / "checkpoints/2")
    assert [name for name in saved if "embedding" in name] == ["params/embedding"]
    np.testing.assert_array_equal(saved["params/embedding"], np.float32(before["embedding"]))
    assert (saved["params/to_option"] != before["to_option"]).any()
    assert len(dream_jax.load(run).answer(sample[:2])) == 2


def test_vectors_train_if_asked_but_never_in_co_matching(sample):
    def frozen(name):
        config = dream_jax.load_config(name, {"knowledge.vectors": ""})
        config.reader.freeze_vectors = False
        return new_learner(config, sample).frozen

    assert not frozen("sar") and frozen("comatch") == {"embedding"}


def test_vectors_have_the_scale_asked_for(sample, knowledge):
    overrides = {"knowledge.vectors": knowledge["knowledge.vectors"], "reader.vector_scale": 1.5}
    config = dream_jax.load_config("comatch", overrides)
    table = dict(new_learner(config, sample).initial_values())["embedding"]
    assert table[2:].std() == pytest.approx(1.5, rel=0.05)
