"""Plug-ins that own the objective or the optimiser. Run as a module, it trains on its devices."""

import re
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

import dream_jax
from dream_jax.errors import UserError
from dream_jax.nn import stacks
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.systems import new_learner
from dream_jax.training import runtime
from dream_jax.training.objectives import Model, objective_of
from dream_jax.training.optimizer import optimizer_of
from tests import helpers, plain_decoder

TOGETHER = ["muon r_drop", "adversarial dora"]


def configured(names, settings=None):
    files = [helpers.ROOT / f"examples/{name}.py" for name in names.split()]
    return dream_jax.load_config("tiny", settings, files)


def train_briefly(names, folder, settings):
    brief = {"train.max_steps": 3, "train.eval_every": -1, "train.rows": 12}
    dream_jax.train(configured(names, brief | settings), "sample", Path(folder, names))


def test_eight_devices_with_accumulation_and_a_scan_agree_with_one(tmp_path):
    helpers.finish(helpers.start(tmp_path / "eight", module=__name__, devices=8))
    for names in TOGETHER:
        train_briefly(names, tmp_path / "one", {})
        one, eight = (tmp_path / each / names for each in ("one", "eight"))
        for key in ("loss", "gradient_norm"):
            np.testing.assert_allclose(helpers.logged(eight, key), helpers.logged(one, key), 1e-3)
        one, eight = (helpers.saved_arrays(each / "checkpoints/3") for each in (one, eight))
        assert one.keys() == eight.keys()
        moments = [name for name in one if name.startswith("optimizer/")]
        helpers.assert_trees_close(*({k: x[k] for k in moments} for x in (eight, one)), 1e-2)


def test_r_drop_follows_its_equation(sample):
    engine = helpers.make_engine(configured("r_drop", {"r_drop.alpha": 3, "model.lm_weight": 0}))
    learner, (params, _) = engine.learner, helpers.perturbed(engine)
    examples, rows = learner.encode(sample[:4]), [(0,), (1,)]
    dropout = Dropout(np.uint32([1, 2]), np.uint32([3]))

    def run(params, batch):
        model = Model(learner, params, {}, batch, dropout)
        scores = [model.run(draw=n).outputs.score_BT for n in (0, 1)]
        return objective_of(learner.config)(model, learner.config)["loss"], scores

    loss, scores = jax.jit(run)(params, examples.arrays(rows, 256))
    expected = 0
    for row, *both in zip(rows, *map(np.asarray, scores), strict=True):
        for (n, first), (_, second) in zip(*(examples.answers(row, x) for x in both), strict=True):
            p, q, label = softmax(first.scores), softmax(second.scores), sample[n].label
            kl = rel_entr(p, q).sum() + rel_entr(q, p).sum()
            assert kl > 1e-4
            expected += -np.log(p[label]) - np.log(q[label]) + 3 / 2 * kl
    assert loss == pytest.approx(expected / 2, 1e-4)


def test_adversarial_training_follows_its_equation(sample):
    plain = {"model.dropout": 0, "model.lm_weight": 0, "model.speaker_embedding": False}
    engine = helpers.make_engine(configured("adversarial", plain | {"adversarial.epsilon": 0.3}))
    learner, question, (params, _) = engine.learner, sample[0], helpers.perturbed(engine)
    # One sequence for each option. They share the offsets of the tokens that they share.
    sequences = plain_decoder.sequences(learner, question)
    shared = len(sequences[0].tokens) - sequences[0].option_size
    tokens, places, size = np.zeros((3, 160), int), np.zeros((3, 160), int), shared
    for n, each in enumerate(sequences):
        tokens[n, : len(each.tokens)] = each.tokens
        places[n, : len(each.tokens)] = [*range(shared), *range(size, size + each.option_size)]
        size += each.option_size

    def loss(params, offset):
        network = learner.blueprint.bind(params)
        hidden = network(tokens, plain_decoder.causal(tokens), Dropout(), offset[places]).plain_BTD
        last = jnp.stack([hidden[n, len(each.tokens) - 1] for n, each in enumerate(sequences)])
        return -jax.nn.log_softmax(last @ params["head"])[question.label]

    both = jax.jit(jax.value_and_grad(loss, (0, 1)))
    clean, (clean_grads, g) = both(params, np.zeros((size, 64), "f"))
    attacked, (attacked_grads, _) = both(params, np.asarray(0.3 * g / np.linalg.norm(g)))
    examples, plan = learner.encode([question]), BatchPlan([(0,)], 2, 256)
    grads, logged = helpers.gradients(engine, params, {}, examples, plan)
    assert attacked > clean and logged["loss"] == pytest.approx(float(clean + attacked), 1e-4)
    helpers.assert_trees_close(grads, {k: x + attacked_grads[k] for k, x in clean_grads.items()})


def test_muon_follows_its_equations_for_each_layer_of_a_stack():
    rng, name = np.random.default_rng(0), "blocks.0:2:1.mlp.down.kernel"
    params, *grads = ({name: rng.normal(size=(2, 9, 4)), "tokens": np.ones((5, 4))} for _ in "pab")
    muon = optimizer_of(configured("muon"), 0.1)
    state = muon.init(params)
    for each in grads:
        updates, state = jax.jit(muon.update)(each, state, params)
    np.testing.assert_allclose(updates["tokens"], -0.1 * (1 + 0.01), 1e-4)  # As AdamW gives.
    first, second = (each[name] for each in grads)
    for layer, nesterov in enumerate(second + 0.95 * (second + 0.95 * first)):
        u, values, v = np.linalg.svd(nesterov / np.linalg.norm(nesterov), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = -0.1 * (0.2 * 9**0.5 * u * values @ v + 0.01 * params[name][layer])
        np.testing.assert_allclose(updates[name][layer], expected, atol=1e-5)
    assert not any(stacks.is_stack(str(path)) for path, _ in jax.tree.leaves_with_path(state))


def test_an_optimiser_with_any_state_resumes_exactly(tmp_path):
    (file := tmp_path / "odd.py").write_text("""
import optax, dream_jax
odd = lambda config, rate: optax.chain(
    optax.add_noise(0.01, 0.55, key=0),
    optax.scale_by_adam(mu_dtype="bfloat16"),
    optax.apply_if_finite(optax.adafactor(rate, min_dim_size_to_factor=2), 1),
)
PLUGIN = dream_jax.Plugin(optimizers={"odd": odd}, keys={"train.optimizer": "odd"})
""")
    settings = {"train.max_steps": 4, "train.checkpoint_every": 2, "train.eval_every": -1}
    config = dream_jax.load_config(
        "tiny", settings, [helpers.ROOT / "examples/bag_of_words.py", file]
    )
    dream_jax.train(config, "sample", run := tmp_path / "run")
    whole = shutil.move(run / "checkpoints/4", tmp_path / "whole")
    dream_jax.train(config, "sample", run)
    assert not list(run.glob("checkpoints/*damaged*"))
    assert (whole / "info/metadata").read_text() == (
        run / "checkpoints/4/info/metadata"
    ).read_text()


@pytest.mark.parametrize("key", ["train.objective", "train.optimizer"])
def test_an_unknown_entry_is_refused_with_those_there_are(key):
    with pytest.raises(UserError, match=f"Unknown {key} 'xyz'. Choose from"):
        helpers.make_engine(helpers.tiny({key: "xyz"}))


def test_the_manuals_few_lines_do_what_they_say(sample, tmp_path):
    page = (helpers.ROOT / "docs/plugins.md").read_text()
    (file := tmp_path / "few.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    config = dream_jax.load_config("tiny", helpers.LLAMA_LORA | {"model.dropout": 0}, [file])
    learner = new_learner(config)
    assert {name.split(".")[-2] for name in learner.shapes if "lora" in name} == {"query", "value"}

    adam, one = optimizer_of(config, 1), {"x": np.ones(1)}
    assert adam.update(one, adam.init(one), one)[1][0].nu["x"] == pytest.approx(1 - 0.95)

    examples = learner.encode(sample[:1])
    params, batch = dict(learner.initial_values()), examples.arrays([(0,)], 256)
    losses, outputs = jax.jit(lambda *x: learner.run(*x, Dropout(), None))(params, batch)
    [(_, answer)] = examples.answers((0,), np.asarray(outputs.score_BT[0]))
    target = 0.9 * np.eye(3)[sample[0].label] + 0.1 / 3
    assert losses["loss"] == pytest.approx(-target @ np.log(softmax(answer.scores)), 1e-4)


if __name__ == "__main__":
    runtime.use_compilation_cache()
    divided = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.accumulation": 2, "model.scan_layers": True}
    for each in TOGETHER:
        train_briefly(each, sys.argv[1], divided)
