import dataclasses
import shutil

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax.data.types import Answer
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.workflows.training_data import load_training_data
from tests import helpers


def teacher(folder, questions, scores, logits=True):
    about = {"name": "teacher", "data": "theirs", "config": {}, "logits": logits}
    answers = [Answer(tuple(map(float, scores(each)))) for each in questions]
    Predictions.from_answers(questions, answers, about).write(folder)
    return str(folder)


def by_length(question):
    return np.log([len(option) for option in question.options])


def half_labelled(sample):
    return [dataclasses.replace(q, label=None) if n % 2 else q for n, q in enumerate(sample[:8])]


def test_a_teacher_that_is_certain_of_the_labels_gives_their_weights(sample, tiny_run, tmp_path):
    folder = teacher(tmp_path / "teacher", sample, lambda q: 1000 * np.array(q.targets))
    dream_jax.train(helpers.tiny({"train.teacher": folder}), "sample", tmp_path / "run")
    helpers.assert_identical(tmp_path / "run/checkpoints/20", tiny_run / "checkpoints/20")


@pytest.mark.parametrize("system", ["tiny", "sar"])
def test_the_loss_is_against_the_mixed_targets_through_shuffling(system, sample, tmp_path):
    asked = half_labelled(sample)
    settings = {"train.teacher": teacher(tmp_path, asked, by_length), "train.teacher_weight": 0.25}
    settings["train.shuffle_options"] = True
    own = {"reader.dropout": 0, "reader.hidden": 4, "knowledge.vectors": ""}
    own = {"model.dropout": 0, "model.lm_weight": 0} if system == "tiny" else own
    config = dream_jax.load_config(system, settings | own)
    shuffled = load_training_data(config, asked)[0].epoch(0)
    assert [q.options for q in shuffled] != [q.options for q in asked]
    engine = helpers.make_engine(config, shuffled)
    (params, frozen), examples = helpers.perturbed(engine), engine.learner.encode(shuffled)
    (plan, *_), answers = examples.plan(8, 512, None), engine.answer(params | frozen, examples)
    losses = []
    for n in (n for row in plan.rows for n, _ in examples.answers(row, np.zeros(plan.length))):
        target = jax.nn.softmax(by_length(question := shuffled[n]))
        if question.label is not None:
            target = 0.25 * target + 0.75 * np.eye(3)[question.label]
        losses.append(-target @ jax.nn.log_softmax(np.array(answers[n].scores)))
    _, logged = helpers.gradients(engine, params, frozen, examples, plan)
    assert logged["loss"] == pytest.approx(np.mean(losses), rel=1e-4) and len(losses) > 1


def test_a_run_resumes_exactly_and_only_with_its_own_teacher(sample, tmp_path):
    asked, run = half_labelled(sample), tmp_path / "run"
    (talk := tmp_path / "talk.csv").write_text("dialogue\nM: Is it far? W: Ten minutes on foot.")
    folder = teacher(tmp_path / "teacher", asked, by_length)
    config = helpers.tiny({"train.teacher": folder, "train.mix": f"0.3*{talk}"})
    dream_jax.train(config, asked, run)
    shutil.move(run / "checkpoints/20", tmp_path / "unbroken")
    dream_jax.train(config, asked, run)
    helpers.assert_identical(run / "checkpoints/20", tmp_path / "unbroken")
    teacher(tmp_path / "teacher", asked, lambda q: -by_length(q))
    with pytest.raises(UserError, match="teacher's data has changed"):
        dream_jax.train(config, asked, run)


def test_a_teacher_that_does_not_fit_is_refused_by_name(sample, tmp_path):
    for folder, cause in [
        (teacher(tmp_path / "some", sample[1:], by_length), "some answered 59 questions"),
        (teacher(tmp_path / "rule", sample, by_length, logits=False), "rule has no probabilities"),
    ]:
        with pytest.raises(UserError, match=cause):
            load_training_data(helpers.tiny({"train.teacher": folder}), "sample")
    with pytest.raises(UserError, match="or a teacher"):
        load_training_data(helpers.tiny(), half_labelled(sample))
