"""Stacked and scanned layers against unrolled ones, and programs compiled ahead of their use."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dream_jax
from dream_jax.choice.backbone import load_shape
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.nn import stacks
from dream_jax.nn.batches import BatchPlan
from dream_jax.systems import new_learner
from dream_jax.training.engine import Engine
from tests import helpers

# Five layers above a frozen one: a pattern of two that comes twice, and one left over.
PATTERNED = {
    "model_type": "qwen3",
    "num_hidden_layers": 6,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "intermediate_size": 32,
    "vocab_size": 1024,
    "tie_word_embeddings": True,
    "use_sliding_window": True,
    "sliding_window": 16,
    "layer_types": ["full_attention", "sliding_attention"] * 3,
}


@pytest.fixture(scope="module")
def patterned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patterned")
    (folder / "config.json").write_text(json.dumps(PATTERNED))
    new_learner(helpers.tiny(), ()).backbone.tokenizer.save(str(folder / "tokenizer.json"))
    return {"model.backbone": str(folder), "model.pretrained": False, "model.frozen_layers": 1}


@given(st.lists(st.sampled_from("abc"), max_size=24), st.integers(0, 3))
def test_patterns_hold_every_layer_once_in_order_and_only_layers_alike(kinds, first):
    patterns = list(stacks.repeats(kinds, range(first, len(kinds))))
    taken = [layer for each in patterns for turn in zip(*each, strict=True) for layer in turn]
    assert taken == list(range(first, len(kinds)))
    assert all(len({kinds[n] for n in layers}) == 1 for each in patterns for layers in each)


def test_a_repeating_pattern_is_compiled_once():
    assert list(stacks.repeats("aaab" * 6, range(24))) == [tuple(range(n, 24, 4) for n in range(4))]
    assert list(stacks.repeats("baaaa", range(5))) == [(range(1),), (range(1, 5),)]


def test_a_run_moves_between_scanned_and_unrolled_layers_and_loses_nothing(patterned, tmp_path):
    """With dropout, and with a decay that would show if a stack of vectors passed for a matrix."""
    settings = patterned | {"train.schedule": "constant", "train.weight_decay": 20}
    settings |= {"train.eval_questions": 2}

    def train(name, steps, scan):
        own = {"train.max_steps": steps, "model.scan_layers": scan, "model.remat": scan}
        dream_jax.train(helpers.tiny(settings | own), "sample", tmp_path / name)
        return helpers.saved_arrays(tmp_path / name / f"checkpoints/{steps}")

    expected = train("unrolled", 2, scan=False)
    train("moved", 1, scan=False)
    helpers.assert_trees_close(train("moved", 2, scan=True), expected, 1e-3)


def test_only_a_job_too_short_to_repay_unrolling_is_scanned(patterned):
    learner = new_learner(helpers.tiny(patterned), ())
    short, long = Engine(learner, steps=100), Engine(learner, steps=10**7)
    assert short.abstract_state.params["blocks.1:5:2.mlp.up.kernel"].shape == (2, 32, 32)
    assert stacks.by_layer(short.abstract_state.params) == long.abstract_state.params
    assert not long.scans


def test_a_cpu_scans_recurrent_layers_however_long_the_job(tmp_path):
    shape = PATTERNED | {"model_type": "qwen3_5_text", "num_hidden_layers": 8, "layer_types": None}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    config = helpers.tiny({"model.backbone": str(tmp_path)})
    assert Engine(ChoiceLearner(config, load_shape(config)), steps=10**7).scans


def test_a_prepared_program_is_not_compiled_again(sample):
    engine = helpers.make_engine(helpers.tiny(helpers.LLAMA_LORA))
    examples, plan = engine.learner.encode(sample[:2]), BatchPlan([(0,)], 1, 256)
    compiled = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and "_step" in fun_name:
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for trains in (True, False):
            engine.prepare(examples, [plan, plan], trains)
        params, frozen = engine.initial_parameters()
        state, batch = engine.new_state(params), engine.batch(examples, plan)
        for step in (1, 2):
            scalars = np.uint32(0), np.uint32(step), np.float32(0.1)
            state, _ = engine.train_step(state, frozen, batch, *scalars)
        engine.score_step(state.params | frozen, batch)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert sorted(compiled) == ["jit(_score_step)", "jit(_train_step)"]
