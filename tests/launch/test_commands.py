"""The commands as a user types them."""

import dataclasses
import json
import shutil

import pytest

import dream_jax
from dream_jax.launch.main import COMMANDS
from tests import helpers


def test_help_lists_the_commands_without_importing_jax():
    output = helpers.command("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {name} " in output for name in COMMANDS)
    assert " jax\n" not in output and " ast\n" in output


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_its_own_flags_and_an_example(name):
    output = helpers.command(name, "--help")
    assert f"Example:\n  dream-jax {name}" in output
    assert ("\n  --workdir" in output) == (name in ("train", "sweep", "reproduce"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train --config=tiny", "needs --data and --workdir"),
        ("train --config=ftlmp --data=sample --workdir=w", "Did you mean 'ftlmpp'?"),
        ("train --config.train.max_step=1", "Did you mean '--config.train.max_steps'?"),
        ("train --config=tiny --data=sample --workdir=w --config.train.rows=0", "of 1 or more"),
        ("evaluate --data=sample", "either --config or --checkpoint"),
        ("evaluate --config=dsw --data=nowhere", "no data at 'nowhere'"),
        ("evaluate --checkpoint=. --data=sample", "holds no checkpoint"),
        ("evaluate --config=dsw --data=sample --process_id=1", "all of --coordinator"),
        (
            "evaluate --config=cpu --data=sample --config.model.backbone=a/b",
            "Cannot download 'a/b'",
        ),
        ("compile --config=pod --topology=big", "such as v5e:4x4"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, message, tmp_path):
    output = helpers.command(
        *arguments.split(), succeeds=False, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"}
    )
    assert message in output and len(output) < 400
    assert not list(tmp_path.iterdir())


def test_predict_prints_each_choice_and_needs_no_answers(sample, tmp_path):
    asked = [dataclasses.replace(each, label=None, text="Où?") for each in sample[:3]]
    flags = "--config=dsw", f"--data={helpers.write_dream(tmp_path / 'a.json', asked)}"
    output = helpers.command(
        "predict", *flags, "--output=out", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}
    )
    for question, answer in zip(asked, dream_jax.load("dsw").answer(asked), strict=True):
        assert f"O\\xf9?\n  -> {question.options[answer.prediction]}" in output
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["accuracy"], metrics["count"]) == (None, 3)
    assert "question 1: 'answer' is missing" in helpers.command("evaluate", *flags, succeeds=False)


def test_a_runs_flagfile_repeats_it(tiny_run, tmp_path):
    output = helpers.command("train", f"--flagfile={tiny_run}/flags.txt", f"--workdir={tmp_path}")
    assert "What the model reads" in output and "DSW" in output
    helpers.assert_identical(tmp_path / "checkpoints/20", tiny_run / "checkpoints/20")


def test_a_config_file_and_an_ensemble(tmp_path):
    shutil.copy(helpers.ROOT / "configs/sw.py", tmp_path / "mine.py")
    mine = dream_jax.load(tmp_path / "mine.py")
    dream_jax.evaluate(mine, "sample").write(tmp_path / "a")
    dream_jax.evaluate(dream_jax.load("wm"), "sample").write(tmp_path / "b")
    output = helpers.command("ensemble", "--predictions=a,b,a", "--output=c", cwd=tmp_path)
    assert mine.config.system == "sw" and "mine" in output
    voted, alone = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in "ca")
    assert voted["accuracy"] == alone["accuracy"]
