import json
import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax.config import TrainConfig, config_names, flatten
from dream_jax.configs import overridden
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import accuracy
from dream_jax.errors import UserError
from dream_jax.storage.runs import Run, find_checkpoint
from dream_jax.systems import Neural, kind_of
from dream_jax.training.optimizer import learning_rate, optimizer_of
from dream_jax.training.schedule import Schedule
from tests import helpers


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_tiny_model_overfits_sixteen_questions(sample, tmp_path):
    data = helpers.write_dream(tmp_path / "sixteen.json", sample[:16])
    overrides = {"train.max_steps": 70, "train.checkpoint_every": 0, "train.learning_rate": 5e-3}
    dream_jax.train(helpers.tiny(overrides), data, tmp_path / "run")
    assert accuracy(sample[:16], dream_jax.load(tmp_path / "run").answer(sample[:16])) == 1


# These run no code that another config here, or `tiny_run`, does not.
VARIANTS = ["cpu", "cpu_bf16", "ftlm", "ftlmpp", "ftlmpp_gpt1", "gpu", "prompted", "sar", "tiny"]


def shrunk(name, knowledge):
    config = dream_jax.load_config(name)
    overrides = {"train.max_steps": 3, "train.rows": 2, "train.row_length": 256}
    overrides["model.backbone"] = "tiny-llama" if config.model.lora_rank else "tiny-gpt2"
    overrides |= {"model.backbone": "tiny-bert"} if name == "encoder" else {}
    overrides["model.frozen_layers"] = min(1, config.model.frozen_layers)
    overrides |= knowledge | {"reader.hidden": 4}
    if name == "gar":  # No config has the one optimiser that saves no state.
        overrides["train.optimizer"] = "sgd"
    if name == "pod":  # As `auto` is on its hardware.
        overrides["model.dtype"] = "bfloat16"
    return overridden(flatten(config), overrides)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_builds_its_model_and_its_batches(name, sample, knowledge):
    engine = helpers.make_engine(shrunk(name, knowledge), sample[:2])
    steps = Schedule(engine.learner, TrainingData(sample[:2], [])).steps(0)
    batches = [engine.batch(step.examples, step.plan) for step in steps]
    assert [engine.learner.denominator(batch) for batch in batches] == [2, 2, 2]


@pytest.mark.parametrize("name", sorted(set(config_names()) - set(VARIANTS)))
def test_every_other_config_trains_at_a_tiny_size(name, sample, knowledge, tmp_path):
    config, data = shrunk(name, knowledge), helpers.write_dream(tmp_path / "data.json", sample[:2])
    assert dream_jax.train(config, data, tmp_path / name)
    metrics = dream_jax.evaluate(dream_jax.load(tmp_path / name), data).metrics
    assert (metrics["name"], metrics["count"]) == (name, 2)
    if isinstance(kind_of(config), Neural):
        assert [step for step, _ in helpers.logged(tmp_path / name, "loss")] == [1, 2, 3]


def test_lists_of_questions_train_and_resume_as_their_files_do(sample, tiny_run, run_copy):
    shutil.rmtree(run_copy / "checkpoints/20")
    data = {"train": sample, "dev": dream_jax.load_questions("sample")}
    assert dream_jax.train(helpers.tiny(), data, run_copy)
    helpers.assert_identical(run_copy / "checkpoints/20", tiny_run / "checkpoints/20")
    with pytest.raises(UserError, match="the train data has changed"):
        dream_jax.train(helpers.tiny(), sample[1:], run_copy)


def test_a_run_keeps_its_best_and_latest_steps_and_logs_them(tiny_run):
    history = helpers.logged(tiny_run, "dev_accuracy")
    best, best_accuracy = max(history, key=lambda pair: pair[::-1])
    assert {best, 20} <= {checkpoint.step for checkpoint in Run(tiny_run).checkpoints()}
    assert find_checkpoint(tiny_run).step == best
    assert (
        dream_jax.evaluate(dream_jax.load(tiny_run), "sample").metrics["accuracy"] == best_accuracy
    )
    assert helpers.logged(tiny_run, "dsw_accuracy")
    (events,) = (tiny_run / "tensorboard").glob("events.*")
    assert b"dev_accuracy" in events.read_bytes()


def test_the_recipe_follows_its_equations():
    config = TrainConfig(learning_rate=1, warmup=0.2)
    rates = [learning_rate(config, step, 10) for step in range(10)]
    assert rates == pytest.approx([0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])
    config = TrainConfig(learning_rate=2, warmup=1e-4, schedule="cosine")
    rates = [learning_rate(config, step, 9001) for step in (0, 1, 3001, 4501, 6001)]
    assert rates == pytest.approx([2, 2, 1.5, 1, 0.5])
    assert learning_rate(TrainConfig(learning_rate=2, warmup=0, schedule="constant"), 9, 3) == 2
    params = {"matrix": np.full((1, 1), 3.0), "vector": np.full(1, 3.0)}
    direction = optimizer_of(dream_jax.Config(train=config), -1)
    update, _ = direction.update(params, direction.init(params), params)
    # Adam's first step is the gradient's sign, and only matrices decay.
    assert [x.item() for x in update.values()] == pytest.approx([1.03, 1], abs=1e-4)


def test_raising_max_steps_goes_on_learning_and_profiles(run_copy, capsys):
    overrides = {"train.max_steps": 24, "train.profile_from": 22, "train.profile_steps": 2}
    dream_jax.train(helpers.tiny(overrides), "sample", run_copy)
    assert "now ends at step 24, not 20" in capsys.readouterr().out
    rates = dict(helpers.logged(run_copy, "learning_rate"))
    assert list(rates) == list(range(1, 25)) and rates[24] > 0
    assert list(run_copy.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    with pytest.raises(UserError, match="already at step 24"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_step(tmp_path, monkeypatch):
    def explodes(config, step, horizon):
        return 1e-3 if step < 12 else 1e38

    monkeypatch.setattr("dream_jax.training.loop.learning_rate", explodes)
    with pytest.raises(UserError, match="not finite at step 14"):
        dream_jax.train(helpers.tiny(), "sample", tmp_path)
    assert np.isfinite(dream_jax.load(tmp_path).ask("M: Hi.", "Who?", ["He", "She"]).scores).all()
    assert Run(tmp_path).has_diverged() and find_checkpoint(tmp_path).is_unfinished


def test_a_checkpoint_fixes_its_model_and_states_its_format(run_copy):
    with pytest.raises(UserError, match=r"model\.prompt is fixed by the checkpoint"):
        dream_jax.load(run_copy, {"model.prompt": "text"})
    cut = dream_jax.evaluate(dream_jax.load(run_copy, {"model.max_tokens": 70}), "sample")
    assert cut.metrics["truncated"] == sum(row.truncated for row in cut.rows) > 0
    info = run_copy / "checkpoints/20/info/metadata"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade dream_jax"):
        dream_jax.load(run_copy / "checkpoints/20")
    with pytest.raises(UserError, match="Upgrade dream_jax"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)
