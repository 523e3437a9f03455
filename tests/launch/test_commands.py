"""The commands as a user types them."""

import csv
import dataclasses
import json

import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.launch.main import COMMANDS
from tests import helpers
from tests.launch.reading import run_here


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config=tiny", "needs --data and --workdir"),
        ("train --config=ftlmp --data=sample --workdir=w", "Did you mean 'ftlmpp'?"),
        ("train --config.train.max_step=1", "Did you mean '--config.train.max_steps'?"),
        ("train --config=tiny --data=sample --workdir=w --config.train.rows=0", "of 1 or more"),
        ("evaluate --data=sample", "either --config or --checkpoint"),
        ("evaluate --config=dsw --data=nowhere", "no data at 'nowhere'"),
        ("evaluate --checkpoint=. --data=sample", "holds no checkpoint"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(UserError) as refusal:
        run_here(tmp_path, *arguments.split())
    assert message in str(refusal.value) and len(str(refusal.value)) < 390
    assert not list(tmp_path.iterdir())


def test_predict_prints_each_choice_and_needs_no_answers(sample, tmp_path):
    asked = [dataclasses.replace(each, label=None, text="Où?") for each in sample[:3]]
    flags = "--config=dsw", f"--data={helpers.write_dream(tmp_path / 'a.json', asked)}"
    output = helpers.command(
        "predict",
        *flags,
        "--output=out",
        "--explain",
        cwd=tmp_path,
        env={"PYTHONIOENCODING": "ascii"},
    )
    for question, answer in zip(asked, dream_jax.load("dsw").answer(asked), strict=True):
        assert f"O\\xf9?\n  -> {question.options[answer.prediction]}" in output
    assert "to its lead" in output
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["accuracy"], metrics["count"]) == (None, 3)
    with pytest.raises(UserError, match="question 1: 'answer' is missing"):
        run_here(tmp_path, "evaluate", *flags)


def test_a_runs_flagfile_repeats_it(tiny_run, tmp_path):
    output = run_here(
        tmp_path, "train", f"--flagfile={tiny_run}/flags.txt", f"--workdir={tmp_path}"
    )
    assert "What the model reads" in output and "DSW" in output
    helpers.assert_identical(tmp_path / "checkpoints/20", tiny_run / "checkpoints/20")


def test_many_systems_on_many_sets_and_another_tool_in_an_ensemble(tiny_run, tmp_path):
    quiz = dream_jax.load_questions("sample", "test")[:4]  # The run has not trained on these.
    (tmp_path / "mine.py").write_text(
        "import dream_jax\ndef get_config(): return dream_jax.load_config('sw')"
    )
    helpers.write_dream(tmp_path / "quiz.json", quiz)
    sources = {"mine": tmp_path / "mine.py", "wm": "wm", "tiny": tiny_run}
    flags = "--config=mine.py", "--config=wm", f"--checkpoint={tiny_run}", "--output=all"
    output = run_here(tmp_path, "evaluate", *flags, "--data=sample", "--data=quiz.json")
    for name, source in sources.items():
        assert output.count(f"\n| {name} ") == 2
        for folder, data in {"sample-dev": "sample", "quiz.json": quiz}.items():
            expected = dream_jax.evaluate(dream_jax.load(source), data).rows
            saved = Predictions.read(tmp_path / "all" / folder / name).rows
            assert [row.scores for row in saved] == [pytest.approx(x.scores) for x in expected]

    # This tool is sure of every label but the third's.
    said = [q.label if n != 2 else (q.label + 1) % 3 for n, q in enumerate(quiz)]
    rows = [
        f"{q.dialogue.id},{q.index},{' '.join(str(9 * (n == x)) for n in range(3))}\n"
        for q, x in zip(quiz, said, strict=True)
    ]
    (tmp_path / "api.csv").write_text("".join(["dialogue_id,question_index,scores\n", *rows]))
    run_here(tmp_path, "evaluate", "--scores=api.csv", "--data=quiz.json", "--output=a")
    members = "--predictions=a,all/quiz.json/tiny,a"
    output = run_here(tmp_path, "ensemble", members, "--output=c", "--doubts=d.csv")
    assert "| api " in output and Predictions.read(tmp_path / "c").metrics["correct"] == 3
    with (tmp_path / "d.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["question"] for row in csv.DictReader(file)] == [quiz[2].text]
