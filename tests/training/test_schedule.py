from fractions import Fraction

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.mixtures import Portion, TrainingData
from dream_jax.systems import new_learner
from dream_jax.training.schedule import Schedule
from dream_jax.training.validation import out_of_patience
from tests import helpers


def test_batches_depend_on_the_seed_and_the_step_alone(sample):
    def plans(seed, done):
        config = helpers.tiny({"train.max_steps": 0, "train.epochs": 3, "train.seed": seed})
        schedule = Schedule(new_learner(config), TrainingData(sample, []))
        return [step.plan for step in schedule.steps(done)]

    assert plans(0, 0)[13:] == plans(0, 13)
    epochs = np.reshape(
        [tree for plan in plans(0, 0) for row in plan.rows for tree in row], (3, -1)
    )
    assert (
        np.sort(epochs) == np.arange(len(new_learner(helpers.tiny()).encode(sample).trees))
    ).all()
    assert (epochs[0] != epochs[1]).any()
    assert plans(0, 0) != plans(1, 0)


def test_epochs_that_differ_resume_alike_and_encode_only_the_one_in_hand(sample, monkeypatch):
    learner = new_learner(helpers.tiny({"train.max_steps": 0, "train.epochs": 6}))
    data = TrainingData(sample, [], [Portion(sample, Fraction(25))], shuffle_options=True)

    def batches(steps):
        return [
            (number, epochs, examples.arrays(plan.rows, plan.length)["token"].tobytes())
            for number, examples, plan, epochs, _ in steps
        ]

    whole = batches(Schedule(learner, data).steps(0))
    assert [number for number, *_ in whole] == list(range(1, Schedule(learner, data).total + 1))
    assert [epochs for _, epochs, _ in whole if epochs % 1 == 0] == [1, 2, 3, 4, 5, 6]
    encoded, encode = [], learner.encode
    monkeypatch.setattr(learner, "encode", lambda some: encoded.append(1) or encode(some))
    assert batches(Schedule(learner, data).steps(len(whole) - 2)) == whole[-2:]
    assert len(encoded) == 2


def test_patience():
    def history(*scores):
        return [{"dev_accuracy": score} for score in scores]

    assert out_of_patience(history(0.3, 0.5, 0.5, 0.4), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.6), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.3), TrainConfig())
    assert out_of_patience(history(0.5, 0.4, 0.3), TrainConfig(patience=2, max_steps=9))
