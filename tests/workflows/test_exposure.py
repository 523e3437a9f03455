"""A result knows what its system has trained on, however indirectly."""

import dataclasses
import gzip
import shutil

import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.data.overlap import letters_of
from dream_jax.data.types import Turn
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.average import average
from dream_jax.workflows.sweep import sweep
from tests import helpers

FITTED = """
from dream_jax import Answer, Classical, Plugin
scorer = lambda *_: lambda asked: [Answer((0.0, 1.0, 2.0)) for _ in asked]
PLUGIN = Plugin(keys={"system": "fitted"}, systems={"fitted": Classical(scorer, lambda *_: {})})
"""


@pytest.fixture(scope="module")
def dev():
    return dream_jax.load_questions("sample", "dev")


@pytest.fixture(scope="module")
def held_out():
    return dream_jax.load_questions("sample", "test")


@pytest.fixture
def config(tmp_path):
    """Of a system that learns in no time."""
    (file := tmp_path / "fitted.py").write_text(FITTED)
    return lambda overrides=None: dream_jax.load_config("dsw", overrides, [file])


def scored(run, questions):
    return dream_jax.evaluate(dream_jax.load(run), questions)


def trained_on(run, questions):
    return scored(run, questions).metrics["trained_on"]


def reworded(question):
    turns = *question.dialogue.turns, Turn("M", "Thanks.")
    return dataclasses.replace(
        question, dialogue=dataclasses.replace(question.dialogue, turns=turns)
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_unseen_is_true_of_the_model_and_not_of_the_split_beside(
    hidden, config, sample, dev, tmp_path
):
    dream_jax.train(config({"hide_dialogue": hidden}), dev, tmp_path / "run")
    assert trained_on(tmp_path / "run", "sample") == len(dev)
    result = scored(tmp_path / "run", [*dev, *sample])
    assert [row.seen for row in result.rows] == [True] * len(dev) + [False] * len(sample)
    assert result.metrics["unseen"]["correct"] == sum(each.label == 2 for each in sample)
    assert trained_on("dsw", {"dev": sample, "train": sample}) == 0


def test_predictions_may_lie_in_their_run_folder(config, sample, tmp_path):
    dream_jax.train(config(), sample, tmp_path / "run")
    scored(tmp_path / "run", sample).write(tmp_path / "run")
    assert trained_on(tmp_path / "run", [reworded(sample[0])]) == 1


def test_a_moved_step_still_knows_and_an_older_run_says_unknown(config, sample, tmp_path):
    dream_jax.train(config(), sample, tmp_path / "run")
    step = shutil.move(tmp_path / "run/checkpoints/0", tmp_path / "step")
    (row,) = scored(step, [reworded(sample[0])]).rows
    assert row.seen and not row.copied
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-3.tar.gz", tmp_path, filter="data")
    metrics = scored(tmp_path / "boosted", tmp_path / "data").metrics
    assert metrics["trained_on"] is None and "unseen" not in metrics


@pytest.mark.parametrize("as_ensemble", [False, True])
def test_a_student_inherits_its_teachers_record(
    as_ensemble, config, sample, dev, held_out, tmp_path
):
    def student_of(questions, name):
        dream_jax.train(config(), questions, tmp_path / name)
        taught = dream_jax.evaluate(dream_jax.load(tmp_path / name), "sample", "train")
        (ensemble([taught, taught], "mean") if as_ensemble else taught).write(tmp_path / "taught")
        return config({"train.teacher": tmp_path / "taught"})

    with pytest.raises(UserError, match=r"the teacher .*taught has trained on .* 20 of these 20"):
        dream_jax.train(student_of(dev, "on_dev"), "sample", tmp_path / "student")
    student = student_of(held_out, "on_test")
    shutil.rmtree(tmp_path / "on_test")  # The predictions alone are enough.
    dream_jax.train(student, "sample", tmp_path / "student")
    asked = [*held_out, *sample, *dev]
    assert trained_on(tmp_path / "student", asked) == len(held_out) + len(sample)
    assert trained_on(tmp_path / "student", [reworded(held_out[0])]) == 1


def test_no_record_holds_any_training_text(config, sample, tmp_path):
    dream_jax.train(config(), sample, tmp_path / "run")
    scored(tmp_path / "run", sample).write(tmp_path / "run/out")
    records = list(tmp_path.rglob("*.gz"))
    assert len(records) == 3  # The run's, its step's and the predictions'.
    held = b"".join(gzip.decompress(path.read_bytes()) for path in records).decode().lower()
    sentences = [turn.text.lower() for each in sample for turn in each.dialogue.turns]
    pieces = [text[n : n + 12] for text in letters_of(sample) for n in range(0, len(text) - 12, 6)]
    assert not [text for text in [*sentences, *pieces] if text in held]


def test_a_teacher_with_no_record_leaves_the_count_unknown(config, sample, dev, tmp_path):
    dream_jax.train(config(), sample, tmp_path / "teacher")
    scored(tmp_path / "teacher", sample).write(tmp_path / "taught")
    (tmp_path / "taught/trained.gz").unlink()
    dream_jax.train(config({"train.teacher": tmp_path / "taught"}), sample, tmp_path / "student")
    result = scored(tmp_path / "student", [sample[0], dev[0]])
    assert [row.seen for row in result.rows] == [True, None]
    assert result.metrics["trained_on"] is None


def test_init_from_and_an_average_inherit_the_record(tiny_run, sample, dev, held_out, tmp_path):
    second = helpers.tiny({"train.init_from": tiny_run, "train.max_steps": 1})
    with pytest.raises(UserError, match=r"Choosing on dev .* config\.train\.init_from="):
        dream_jax.train(second, {"train": held_out, "dev": sample}, tmp_path / "second")
    dream_jax.train(second, held_out, tmp_path / "second")
    average([tiny_run, tmp_path / "second"], tmp_path / "mean")
    moved = shutil.copytree(find_checkpoint(tmp_path / "mean").path, tmp_path / "moved")
    for run in (tmp_path / "second", moved):
        assert trained_on(run, [*sample, *held_out, *dev]) == len(sample) + len(held_out)


def test_nothing_is_chosen_on_dev_questions_that_train_repeats(config, sample, dev, tmp_path):
    leaked = [each for each in dev if each.dialogue == dev[0].dialogue]
    helpers.write_dream(tmp_path / "data/train.json", [*sample, *leaked])
    data = helpers.write_dream(tmp_path / "data/dev.json", dev).parent
    dream_jax.train(config(), data, tmp_path / "run")
    result = scored(tmp_path / "run", data)
    assert result.metrics["trained_on"] == len(leaked)
    chosen_by = find_checkpoint(tmp_path / "run").info["dev_accuracy"]
    assert chosen_by == result.metrics["unseen"]["accuracy"] != result.metrics["accuracy"]

    with pytest.raises(UserError, match=r"Choosing a setting .*train\.drop_overlap"):
        sweep(config(), {}, 1, data, tmp_path / "sweep")
    sweep(config({"train.drop_overlap": True}), {}, 1, data, tmp_path / "sweep")
    assert Predictions.read(tmp_path / "sweep/base/seed0/dev").metrics["trained_on"] == 0


def test_train_does_not_advise_scoring_the_file_that_it_trained_on(sample, tmp_path):
    data = helpers.write_dream(tmp_path / "mine.json", sample)
    output = helpers.command("train", "--config=dsw", f"--data={data}", f"--workdir={tmp_path}/run")
    assert output.endswith("--data=NEW_QUESTIONS\n")
