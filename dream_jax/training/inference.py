"""A neural model that is ready to answer questions."""

from collections.abc import Sequence

from dream_jax.config import Config
from dream_jax.data.types import Answer, Question
from dream_jax.nn.learner import Neural
from dream_jax.storage.runs import Checkpoint
from dream_jax.training import checkpoints
from dream_jax.training.engine import Engine


class NeuralScorer:
    """With no checkpoint, it is the model as it stands before training."""

    def __init__(self, kind: Neural, config: Config, checkpoint: Checkpoint | None):
        learner = kind.saved(config, checkpoint.model()) if checkpoint else kind.new(config, ())
        self.engine = Engine(learner)
        params, frozen = self.engine.initial_parameters(frozen_only=checkpoint is not None)
        if checkpoint:
            params = checkpoints.restore(checkpoint, "params", self.engine.abstract_state.params)
        self.params = params | frozen
        self.resources = learner.resources

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        return self.engine.answer(self.params, self.engine.learner.encode(questions))
