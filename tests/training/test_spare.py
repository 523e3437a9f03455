"""Jobs that share weights and programs give what each would give alone."""

from unittest import mock

import pytest

import dream_jax
from dream_jax import systems
from dream_jax.data.mixtures import TrainingData
from dream_jax.storage import hub
from dream_jax.storage.experiment import Experiment
from dream_jax.storage.runs import Run, find_checkpoint
from dream_jax.training.inference import NeuralScorer
from dream_jax.training.loop import Trainer
from dream_jax.training.spare import Spare
from dream_jax.training.watch import Watch
from tests import helpers
from tests.training.test_init_from import write_llama


def test_another_seed_and_rate_load_tokenise_and_compile_nothing(sample, tmp_path):
    settings = helpers.LLAMA_LORA | {"model.backbone": write_llama(tmp_path / "llama")}

    def job(name, changes, spare):
        config = helpers.tiny(settings | {"train.max_steps": 2} | changes)
        kind, run = systems.kind_of(config), Run(tmp_path / name)
        trainer = Trainer(kind, config, run, TrainingData(sample, []), None, spare)
        run.write_record(Experiment.of(config), "sample", horizon=2)
        trainer.fit(Watch("train", config))
        scorer = NeuralScorer(kind, config, find_checkpoint(run.path), spare)
        steps = trainer.engine.train_step, scorer.engine.score_step
        return trainer.schedule.examples, *steps, scorer(sample[:2])

    spare, other = Spare(), {"train.seed": 1, "train.learning_rate": 0.1}
    *programs, first = job("first", {}, spare)
    with mock.patch.object(hub.ModelFiles, "tensors", side_effect=AssertionError):
        *again, second = job("second", other, spare)
    assert again == programs and first != second == job("alone", other, None)[-1]
    helpers.assert_identical(tmp_path / "second/checkpoints/2", tmp_path / "alone/checkpoints/2")


@pytest.mark.parametrize(
    ("change", "shares_programs", "shares_weights"),
    [
        ({"train.seed": 1}, True, False),  # These frozen weights are drawn from it.
        ({"train.weight_decay": 0.5}, False, True),
        ({"model.frozen_dtype": "int8"}, False, False),
    ],
)
def test_only_what_fits_is_shared(change, shares_programs, shares_weights):
    spare = Spare()
    first = spare.engine_for(systems.new_learner(helpers.tiny(helpers.LLAMA_LORA)))
    frozen = spare.frozen()
    second = spare.engine_for(systems.new_learner(helpers.tiny(helpers.LLAMA_LORA | change)))
    assert (second.train_step is first.train_step) == shares_programs
    assert (spare.frozen() is frozen) == shares_weights


@pytest.mark.parametrize("change", [{"train.seed": 1}, {"model.max_tokens": 400}])
def test_other_shots_or_another_cut_are_tokenised_anew(change, sample):
    spare, shots = Spare(), {"model.shots": 1, "model.shots_from": "sample"}
    configs = (helpers.tiny(helpers.LLAMA_LORA | shots | each) for each in ({}, {}, change))
    first, same, other = (spare.encoded(systems.new_learner(x), sample[:4]) for x in configs)
    assert first is same and other is not first


def test_a_plugins_step_may_read_the_rate():
    spare, plugins = Spare(), [helpers.ROOT / "examples/margin_loss.py"]
    configs = [dream_jax.load_config("tiny", {"train.learning_rate": x}, plugins) for x in (1, 2)]
    first, second = (spare.engine_for(systems.new_learner(each)) for each in configs)
    assert second.train_step is not first.train_step
