import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.storage import locking
from dream_jax.storage.files import as_path
from dream_jax.storage.runs import Run, checkpoint_info
from dream_jax.systems import new_learner
from dream_jax.training import checkpoints
from tests import helpers


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_pruning_spares_the_best(tmp_path):
    run, config = Run(tmp_path), helpers.tiny()
    for step, score in {1: 0.2, 2: 0.9, 3: 0.5, 4: None, 5: 0.4}.items():
        run.save_without_arrays(checkpoint_info(config, step, score), {}, {})
    checkpoints.Saver(run, new_learner(config, ())).close()
    assert sorted(path.name for path in run.checkpoints_folder.iterdir()) == ["2", "4", "5"]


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
