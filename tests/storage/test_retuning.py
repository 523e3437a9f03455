"""A release retunes `tiny`, and the runs that began on the old one go on."""

import json
import shutil

import pytest

import dream_jax
from dream_jax.configs import tiny
from dream_jax.errors import UserError
from dream_jax.storage.runs import Run
from tests import helpers


@pytest.fixture
def retune(monkeypatch):
    def retuned(get_config=tiny.get_config):
        config = get_config()
        config.train.learning_rate, config.train.max_steps = 0.5, 7
        config.train.shuffle_options = True  # A key that the first release lacks.
        return config

    return lambda: monkeypatch.setattr(tiny, "get_config", retuned)


def unfinish(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"finished": False}))


@pytest.fixture
def run(tiny_run, tmp_path):
    """As a kill before step 20 would leave it."""
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/20")
    unfinish(run)
    return run


def test_a_run_ends_as_it_would_have_however_often_it_resumes(run, tiny_run, retune, capsys):
    retune()
    for _ in range(2):
        unfinish(run)
        assert dream_jax.train(helpers.tiny(), "sample", run)
        said = "".join(capsys.readouterr())
        assert "retuned" in said and "train.learning_rate=0.002 (now 0.5)" in said
    helpers.assert_identical(run / "checkpoints/20", tiny_run / "checkpoints/20")
    with pytest.raises(UserError, match="different run"):  # It has finished, so it is no resume.
        dream_jax.train(helpers.tiny(), "sample", run)


def test_what_the_user_chooses_is_never_overruled(run, retune):
    retune()
    assert Run(run).settings_for(helpers.tiny({"train.max_steps": 7}), print).train.max_steps == 7
    edited = helpers.tiny()
    edited.train.learning_rate = 0.25
    for config in (edited, helpers.tiny({"train.learning_rate": 0.5})):
        with pytest.raises(UserError, match=r"different run: config\.train\.learning_rate was"):
            dream_jax.train(config, "sample", run)
    other = dream_jax.load_config("ftlm")
    assert Run(run).settings_for(other, print) == other


def test_a_run_of_the_first_release_resumes(tmp_path, retune, capsys):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-1.tar.gz", tmp_path, filter="data")
    run = tmp_path / "decoder"
    unfinish(run)
    flags = {"model.backbone": "backbone", "model.pretrained": False, "model.head_init": 1}
    with pytest.raises(UserError, match=r"model\.head_init was"):  # A lost flag is no retuning.
        dream_jax.train(helpers.tiny(), tmp_path / "data", run)
    retune()
    dream_jax.train(helpers.tiny(flags | {"train.max_steps": 3}), tmp_path / "data", run)
    assert "train.learning_rate=0.002 (now 0.5)" in "".join(capsys.readouterr())
    assert [step for step, _ in helpers.logged(run, "loss")] == [1, 2, 3]
    assert not Run(run).checkpoints()[-1].config.train.shuffle_options
