"""What a reader does before it has learned anything, and what training leaves alone."""

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax.nn.dropout import Dropout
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


@pytest.mark.parametrize(
    ("name", "key", "frozen"),
    [("sar", True, True), ("sar", False, False), ("comatch", False, True)],
)
def test_frozen_vectors_get_no_gradient(name, key, frozen, asked):
    learner, params, batch = started(
        name, asked, {"reader.freeze_vectors": key} if name == "sar" else {}
    )
    grads = jax.jit(jax.grad(lambda p: learner.losses(p, batch, Dropout())["loss"]))(params)
    assert grads["option.input" if name == "sar" else "encoder.input"].any()
    assert grads["embedding"].any() != frozen


def test_vectors_have_the_scale_asked_for(sample, knowledge):
    overrides = {"knowledge.vectors": knowledge["knowledge.vectors"], "reader.vector_scale": 1.5}
    config = dream_jax.load_config("comatch", overrides)
    table = dict(new_learner(config, sample).initial_values())["embedding"]
    assert table[2:].std() == pytest.approx(1.5, rel=0.05)
