import json
import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax import locking
from dream_jax.config import TrainConfig, config_names
from dream_jax.data.types import accuracy
from dream_jax.errors import UserError
from dream_jax.files import as_path
from dream_jax.runs import Run, find_checkpoint
from dream_jax.training import checkpoints, schedule
from dream_jax.training.learner import new_learner
from dream_jax.training.optimizer import learning_rate, update_direction
from dream_jax.training.validation import out_of_patience
from tests import helpers


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_tiny_model_overfits_sixteen_questions(sample, tmp_path):
    data = helpers.write_dream(tmp_path / "sixteen.json", sample[:16])
    overrides = {"train.max_steps": 70, "train.checkpoint_every": 0, "train.learning_rate": 5e-3}
    dream_jax.train(helpers.tiny(overrides), data, tmp_path / "run")
    assert accuracy(sample[:16], dream_jax.load(tmp_path / "run").answer(sample[:16])) == 1


@pytest.mark.parametrize("name", config_names())
def test_every_config_trains_at_a_tiny_size(name, sample, knowledge, tmp_path):
    config = dream_jax.load_config(name)
    overrides = {"train.max_steps": 3, "train.rows": 2, "train.row_length": 256}
    overrides["model.backbone"] = "tiny-llama" if config.model.lora_rank else "tiny-gpt2"
    overrides["model.frozen_layers"] = min(1, config.model.frozen_layers)
    overrides |= knowledge | {"reader.hidden": 4}
    if name == "gar":  # No config has the one optimiser that saves no state.
        overrides["train.optimizer"] = "sgd"
    data = helpers.write_dream(tmp_path / "data.json", sample[:2])
    assert dream_jax.train(dream_jax.load_config(name, overrides), data, tmp_path / "run")
    metrics = dream_jax.evaluate(dream_jax.load(tmp_path / "run"), data).metrics
    assert (metrics["name"], metrics["count"]) == (name, 2)
    if config.system in dream_jax.systems.NEURAL:
        assert [step for step, _ in helpers.logged(tmp_path / "run", "loss")] == [1, 2, 3]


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


def test_pruning_spares_the_best(tmp_path):
    run, config = Run(tmp_path), helpers.tiny()
    for step, score in {1: 0.2, 2: 0.9, 3: 0.5, 4: None, 5: 0.4}.items():
        run.save_without_arrays(dream_jax.runs.checkpoint_info(config, step, score), {}, {})
    checkpoints.Saver(run, new_learner(config, ())).close()
    assert sorted(path.name for path in run.checkpoints_folder.iterdir()) == ["2", "4", "5"]


def test_batches_depend_on_the_seed_and_the_step_alone(sample):
    examples = new_learner(helpers.tiny(), ()).encode(sample)
    config = helpers.tiny({"train.max_steps": 0, "train.epochs": 3}).train
    total = schedule.total_steps(examples, config)
    steps = list(schedule.steps(examples, config, 0, total))
    assert steps[13:] == list(schedule.steps(examples, config, 13, total))
    trees = [tree for step in steps for row in step.plan.rows for tree in row]
    epochs = np.reshape(trees, (3, -1))
    assert (np.sort(epochs) == np.arange(len(examples.trees))).all()
    assert (epochs[0] != epochs[1]).any()
    config.seed = 1
    assert steps != list(schedule.steps(examples, config, 0, total))


def test_the_recipe_follows_its_equations():
    config = TrainConfig(learning_rate=1, warmup=0.2)
    rates = [learning_rate(config, step, 10) for step in range(10)]
    assert rates == pytest.approx([0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])
    params = {"matrix": np.full((1, 1), 3.0), "vector": np.full(1, 3.0)}
    direction = update_direction(config)
    update, _ = direction.update(params, direction.init(params), params)
    # Adam's first step is the gradient's sign, and only matrices decay.
    assert [x.item() for x in update.values()] == pytest.approx([1.03, 1], abs=1e-4)


def test_patience():
    def history(*scores):
        return [{"dev_accuracy": score} for score in scores]

    assert out_of_patience(history(0.3, 0.5, 0.5, 0.4), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.6), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.3), TrainConfig())
    assert not out_of_patience(history(0.5, 0.4, 0.3), TrainConfig(patience=2, max_steps=9))


def test_raising_max_steps_goes_on_learning_and_profiles(run_copy, capsys):
    overrides = {"train.max_steps": 24, "train.profile_from": 22, "train.profile_steps": 2}
    dream_jax.train(helpers.tiny(overrides), "sample", run_copy)
    assert "now ends at step 24, not 20" in capsys.readouterr().out
    rates = dict(helpers.logged(run_copy, "learning_rate"))
    assert list(rates) == list(range(1, 25)) and rates[24] > 0
    assert list(run_copy.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    with pytest.raises(UserError, match="already at step 24"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)


def test_a_changed_recipe_or_data_is_refused_by_name(run_copy, sample, tmp_path):
    before = (run_copy / "run.json").read_text()
    changed = helpers.tiny({"train.seed": 1, "model.speaker_embedding": False})
    with pytest.raises(UserError, match=r"model\.speaker_embedding was True.*train\.seed was 0"):
        dream_jax.train(changed, "sample", run_copy)
    with pytest.raises(UserError, match="the train data has changed"):
        dream_jax.train(
            helpers.tiny(), helpers.write_dream(tmp_path / "a.json", sample[1:]), run_copy
        )
    assert (run_copy / "run.json").read_text() == before


def test_a_second_trainer_is_refused(run_copy):
    with locking.exclusive(as_path(run_copy)), pytest.raises(UserError, match="Another trainer"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)


def test_a_lease_holds_while_it_beats_and_not_after(tmp_path):
    folder = as_path(tmp_path)
    with (
        locking.lease(folder, 0.02),
        pytest.raises(UserError, match="Another trainer"),
        locking.lease(folder, 0.5),
    ):
        pass
    (tmp_path / ".lease").write_text("left by a crash")
    with locking.lease(folder, 0.01):
        pass
    assert not (tmp_path / ".lease").exists()


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_bytes(step):
    path = largest_file(step / "params")
    content = bytearray(path.read_bytes())
    for at in range(len(content) // 4, len(content) // 2, 997):
        content[at] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_bytes,
        lambda step: largest_file(step / "optimizer").write_bytes(b""),
        lambda step: (step / "info/metadata").write_text("{"),
    ],
)
def test_a_damaged_newest_checkpoint_falls_back_loudly(damage, run_copy, tiny_run, capsys):
    damage(run_copy / "checkpoints/20")
    dream_jax.train(helpers.tiny(), "sample", run_copy)
    assert "damaged" in capsys.readouterr().err
    assert list(run_copy.glob("checkpoints/20.damaged-*"))
    helpers.assert_identical(run_copy / "checkpoints/20", tiny_run / "checkpoints/20")
    assert helpers.logged(run_copy, "loss") == helpers.logged(tiny_run, "loss")


def test_training_refuses_when_no_checkpoint_opens(run_copy):
    for step in (run_copy / "checkpoints").iterdir():
        shutil.rmtree(step / "params")
    kept = sorted(run_copy.rglob("*"))
    with pytest.raises(UserError, match="None of the checkpoints"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)
    assert sorted(run_copy.rglob("*")) == kept


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_step(tmp_path, monkeypatch):
    def explodes(config, step, horizon):
        return 1e-3 if step < 12 else 1e38

    monkeypatch.setattr("dream_jax.training.loop.learning_rate", explodes)
    with pytest.raises(UserError, match="not finite at step 14"):
        dream_jax.train(helpers.tiny(), "sample", tmp_path)
    assert np.isfinite(dream_jax.load(tmp_path).ask("M: Hi.", "Who?", ["He", "She"]).scores).all()
    assert not Run(tmp_path).is_finished()


def test_a_run_starts_from_another_runs_weights_with_a_fresh_optimiser(tiny_run, tmp_path):
    source = tiny_run / "checkpoints/20"
    overrides = {"train.init_from": source, "train.max_steps": 1, "train.learning_rate": 0}
    dream_jax.train(helpers.tiny(overrides), "sample", tmp_path / "a")
    before, after = helpers.saved_arrays(source), helpers.saved_arrays(tmp_path / "a/checkpoints/1")
    np.testing.assert_array_equal(before["params/tokens"], after["params/tokens"])
    assert (before["optimizer/0.count"], after["optimizer/0.count"]) == (20, 1)
    other = helpers.tiny(overrides | {"model.speaker_embedding": False})
    with pytest.raises(UserError, match="different model"):
        dream_jax.train(other, "sample", tmp_path / "b")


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
