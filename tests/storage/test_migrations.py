"""Runs of earlier formats, and of configs that have been retuned since."""

import json
import re
import shlex
import shutil

import pytest

import dream_jax
from dream_jax.config import flatten
from dream_jax.configs import tiny
from dream_jax.errors import UserError
from dream_jax.storage.migrations import FORMAT_VERSION
from dream_jax.storage.runs import Run
from tests import helpers
from tests.launch.reading import read_flags


def unpacked(version, folder):
    archive = helpers.ROOT / f"tests/released/format-{version}.tar.gz"
    shutil.unpack_archive(archive, folder, filter="data")
    return folder


def cure(config, data, run):
    """The flags that the refusal offers."""
    with pytest.raises(UserError, match="holds a different run") as refusal:
        dream_jax.train(config, data, run)
    flags = shlex.split(re.search(r"add (--.*)", str(refusal.value))[1])
    return dict(flag.removeprefix("--config.").split("=", 1) for flag in flags)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_run_takes_no_key_from_todays_defaults(version, tmp_path):
    for path in unpacked(version, tmp_path).glob("*/run.json"):
        settings = Run(path.parent).experiment().settings
        assert settings.keys() == flatten(dream_jax.Config()).keys()
        stored = json.loads(path.read_text())["config"]
        assert settings.items() >= (stored | {"name": "", "base": stored["name"]}).items()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_flag_file_means_what_it_meant(version, tmp_path):
    for path in unpacked(version, tmp_path).glob("*/flags.txt"):
        stored = Run(path.parent).experiment().settings
        cli = read_flags("train", "--workdir=new", f"--flagfile={path}")
        assert flatten(cli.config()) == stored and cli.FLAGS.workdir == "new"
        cli = read_flags("train", f"--flagfile={path}", "--config.train.seed=7")
        assert flatten(cli.config()) == stored | {"train.seed": 7}
    path.write_text(path.read_text().replace("schedule_steps=0", "schedule_steps=750"))
    assert read_flags("train", f"--flagfile={path}").config().train.schedule_steps == 750
    shorter = read_flags("train", f"--flagfile={path}", "--config.train.max_steps=20").config()
    assert shorter.train.schedule_steps == 0
    cli = read_flags("train", f"--flagfile={tmp_path}/reader/flags.txt", "--config.model.shots=1")
    with pytest.raises(UserError, match="the system sar does not read it"):
        cli.config()


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_format_means_what_its_defaults_were(version, tmp_path):
    for path in unpacked(version, tmp_path).glob("*/run.json"):
        config = Run(path.parent).checkpoints()[-1].config
        assert (config.model.likelihood_init, config.model.truncation) == (0.4, "end")
        assert (config.reader.start, config.reader.freeze_vectors) == ("random", False)
        assert not config.boosting.random_thresholds


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_reader_resumes_with_the_flags_that_its_refusal_names(version, tmp_path):
    run, data = unpacked(version, tmp_path) / "reader", tmp_path / "data"
    own = {"reader.hidden": 2, "knowledge.vectors": "vectors.txt", "train.max_steps": 2}
    flags = cure(dream_jax.load_config("sar", own), data, run)
    assert flags["reader.start"] == "random"
    assert dream_jax.train(dream_jax.load_config("sar", own | flags), data, run)
    assert [step for step, _ in helpers.logged(run, "loss")] == [1, 2]
    assert Run(run).record()["format_version"] == FORMAT_VERSION


def test_a_reader_of_format_2_sheds_the_moments_of_its_fixed_vectors(sample, tmp_path):
    data, run = helpers.write_dream(tmp_path / "data.json", sample[:2]), tmp_path / "run"
    (vectors := tmp_path / "vectors.txt").write_text("tea 1 0\nthe 0 2")
    # As in readers/test_start.py, so that the two share their compilations.
    keys = {"knowledge.vectors": vectors, "reader.hidden": 2, "train.weight_decay": 10}
    keys["train.max_steps"] = 1
    dream_jax.train(
        dream_jax.load_config("sar", keys | {"reader.freeze_vectors": False}), data, run
    )
    for path in (run / "run.json", run / "checkpoints/1/info/metadata"):  # As format 2 laid it out.
        record = json.loads(path.read_text()) | {"format_version": 2}
        record["config"]["reader.freeze_vectors"] = True
        path.write_text(json.dumps(record))
    assert dream_jax.train(dream_jax.load_config("sar", keys | {"train.max_steps": 2}), data, run)
    before, after = (helpers.saved_arrays(run / f"checkpoints/{step}") for step in (1, 2))
    assert before.keys() - after.keys() == {f"optimizer/0.{x}.embedding" for x in ("mu", "nu")}
    assert (before["params/embedding"] == after["params/embedding"]).all()


def test_the_command_that_began_an_old_run_resumes_it(tmp_path):
    own = {"model.backbone": "backbone", "model.pretrained": False, "model.head_init": 1}
    run = unpacked(1, tmp_path) / "decoder"
    assert dream_jax.train(helpers.tiny(own | {"train.max_steps": 2}), tmp_path / "data", run)


def test_a_run_of_a_retuned_config_ends_as_it_would_have(tiny_run, tmp_path, monkeypatch):
    run, retuned = shutil.copytree(tiny_run, tmp_path / "run"), tiny.get_config()
    shutil.rmtree(run / "checkpoints/20")
    retuned.train.learning_rate, retuned.train.shuffle_options = 0.5, True
    monkeypatch.setattr(tiny, "get_config", lambda: retuned)
    assert dream_jax.train(helpers.tiny(cure(helpers.tiny(), "sample", run)), "sample", run)
    helpers.assert_identical(run / "checkpoints/20", tiny_run / "checkpoints/20")


def test_a_command_that_repeats_no_run_does_not_pass_over_a_stored_flag_file(tmp_path):
    path = unpacked(3, tmp_path) / "reader/flags.txt"
    cli = read_flags("evaluate", f"--flagfile={path}", "--undefok=workdir")
    assert cli.config_overrides()["reader.hidden"] == "2"
