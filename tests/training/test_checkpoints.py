import errno
import random
import shutil
from contextlib import closing

import jax
import orbax.checkpoint as ocp
import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.storage import locking
from dream_jax.storage.experiment import Experiment
from dream_jax.storage.files import as_path
from dream_jax.storage.runs import Run, checkpoint_info
from dream_jax.systems import new_learner
from dream_jax.training import checkpoints
from dream_jax.training.engine import State
from tests import helpers


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_pruning_spares_the_best(tmp_path):
    run, config = Run(tmp_path), helpers.tiny()
    experiment, state = Experiment.of(config), State({"x": jax.numpy.zeros(1)}, ())
    run.seen_file.touch()
    for step, score in {1: 0.2, 2: 0.9, 3: 0.5}.items():  # With none of Orbax's own files.
        run.save_without_arrays(checkpoint_info(experiment, step, score), {}, {})
    for scores, kept in [({4: None, 5: 0.4}, "245"), ({6: 0.9, 7: 0.1, 8: None}, "678")]:
        with closing(checkpoints.Saver(run, new_learner(config, ()), experiment)) as saver:
            for step, score in scores.items():
                saver.save(step, state, score, {})
        assert sorted(path.name for path in run.checkpoints_folder.iterdir()) == list(kept)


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


@pytest.mark.parametrize("is_outage", [False, True])
def test_a_read_that_fails_never_rolls_the_run_back(is_outage, run_copy, monkeypatch):
    """TensorStore gives an outage only as text, and a plain read of the files then fails too."""
    text = "ABORTED: All 32 retry attempts failed: UNAVAILABLE: HTTP response code: 503"
    failures = [ValueError(text) if is_outage else OSError(errno.EIO, "Input/output error")] * 3
    restore, path_type = ocp.PyTreeCheckpointHandler.restore, type(as_path(run_copy))
    open_file = path_type.open

    def failing(handler, path, **options):
        if failures and "20" in path.parts:
            raise failures.pop()
        return restore(handler, path, **options)

    def unreachable(path, *arguments, **options):
        if is_outage and len(failures) == 2 and "optimizer" in path.parts:
            failures.pop()
            raise ConnectionResetError(text)
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", failing)
    monkeypatch.setattr(path_type, "open", unreachable)
    kept = sorted((run_copy / "checkpoints").rglob("*"))
    with pytest.raises(UserError, match=r"Cannot read the checkpoint .*/20"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)
    assert dream_jax.train(helpers.tiny(), "sample", run_copy)  # One failure is tried again.
    assert not failures and sorted((run_copy / "checkpoints").rglob("*")) == kept


def test_training_refuses_when_no_checkpoint_opens(run_copy):
    for step in (run_copy / "checkpoints").iterdir():
        shutil.rmtree(step / "params")
    kept = sorted(run_copy.rglob("*"))
    with pytest.raises(UserError, match="None of the checkpoints"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)
    assert sorted(run_copy.rglob("*")) == kept


def wrapped(error):
    outer = Exception("NOT_FOUND: could not read an array")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes"),
        wrapped(ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer")),
    ],
)
def test_a_device_out_of_memory_is_no_damage(error, run_copy, monkeypatch):
    def failing(*_, **__):
        raise error

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", failing)
    kept = sorted(run_copy.rglob("*"))
    with pytest.raises(UserError, match="The device is out of memory"):
        dream_jax.train(helpers.tiny(), "sample", run_copy)
    assert sorted(run_copy.rglob("*")) == kept


def test_any_folder_name_trains_resumes_and_scores(tiny_run, sample, tmp_path):
    pieces = [
        "[1]",
        "[!a]",
        "[",
        "*",
        "**",
        "?",
        " ",
        "%20",
        "%s",
        "#",
        "{a,b}",
        "\\",
        "'",
        "$x",
        ":",
    ]
    pieces += ["данные", "对话", "حوار", "é", "🙂"]
    expected = dream_jax.load(tiny_run / "checkpoints/20").answer(sample[:2])
    random.Random(0).shuffle(pieces)
    for parent, name in (pieces[:5], pieces[5:10]), (pieces[10:15], pieces[15:]):
        run = tmp_path / "x".join(parent) / "".join(name)
        assert dream_jax.train(helpers.tiny(), "sample", run)
        shutil.rmtree(run / "checkpoints/20")
        assert dream_jax.train(helpers.tiny(), "sample", run)
        assert not list(run.glob("checkpoints/*damaged*"))
        assert Run(run).step_folders()[0].name == Run(tiny_run).step_folders()[0].name
        copy = shutil.copytree(run / "checkpoints/20", tmp_path / "copy")
        helpers.assert_identical(copy, tiny_run / "checkpoints/20")
        shutil.rmtree(copy)
        assert dream_jax.load(run / "checkpoints/20").answer(sample[:2]) == expected


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_save_that_does_not_open_is_an_error_and_removes_no_step(run_copy, monkeypatch):
    # Orbax then finds none of the parts that it should merge, and says nothing.
    monkeypatch.setattr(type(as_path(run_copy)), "glob", lambda *_: iter(()))
    kept = Run(run_copy).step_folders()
    with pytest.raises(UserError, match="Could not write a checkpoint"):
        dream_jax.train(helpers.tiny({"train.max_steps": 21}), "sample", run_copy)
    assert Run(run_copy).step_folders()[:-1] == kept and not Run(run_copy).is_finished()
