import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.mixtures import TrainingData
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


def test_patience():
    def history(*scores):
        return [{"dev_accuracy": score} for score in scores]

    assert out_of_patience(history(0.3, 0.5, 0.5, 0.4), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.6), TrainConfig(patience=2))
    assert not out_of_patience(history(0.5, 0.4, 0.3), TrainConfig())
    assert not out_of_patience(history(0.5, 0.4, 0.3), TrainConfig(patience=2, max_steps=9))
