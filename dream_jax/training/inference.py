"""A neural model that is ready to answer questions."""

import math
from collections.abc import Sequence

import jax

from dream_jax.config import Config, MeshConfig
from dream_jax.data.types import Answer, Question
from dream_jax.nn.learner import Learner, Neural
from dream_jax.storage.runs import Checkpoint
from dream_jax.training import checkpoints
from dream_jax.training.chips import out_of_memory_explained
from dream_jax.training.engine import Engine
from dream_jax.training.sharding import widest_mesh


class NeuralScorer:
    """With no checkpoint, it is the model as it stands before training."""

    def __init__(self, kind: Neural, config: Config, checkpoint: Checkpoint | None):
        learner = kind.saved(config, checkpoint.model()) if checkpoint else kind.new(config, ())
        is_chosen = config.mesh != MeshConfig()
        widen = not is_chosen and _needs_sharding(learner, checkpoint)
        mesh = widest_mesh(learner.shapes, learner.tensor_parallel_limit) if widen else None
        self.engine = Engine(learner, mesh=mesh)
        with out_of_memory_explained():
            params, frozen = self.engine.initial_parameters(frozen_only=checkpoint is not None)
            if checkpoint:
                params = checkpoints.restore(
                    checkpoint, "params", self.engine.abstract_state.params
                )
        self.params = params | frozen
        self.resources = learner.resources

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        with out_of_memory_explained():
            return self.engine.answer(self.params, self.engine.learner.encode(questions))


def _needs_sharding(learner: Learner, checkpoint: Checkpoint | None) -> bool:
    """Whether the weights were divided in training, or would take over half of a device."""
    if checkpoint and (checkpoint.config.mesh.fsdp, checkpoint.config.mesh.tensor) != (1, 1):
        return True
    size = sum(
        math.prod(shape) * (learner.dtype.itemsize if name in learner.frozen else 4)
        for name, shape in learner.shapes.items()
    )
    return 2 * size > (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
