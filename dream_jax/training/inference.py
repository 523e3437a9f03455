"""A neural model that is ready to answer questions."""

import hashlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from dream_jax.config import Config, MeshConfig
from dream_jax.data.types import Answer, Question, data_hash
from dream_jax.evaluation.predictions import Journal
from dream_jax.nn.learner import Learner, Neural
from dream_jax.storage.runs import Checkpoint
from dream_jax.training import checkpoints, distributed
from dream_jax.training.sharding import widest_mesh
from dream_jax.training.spare import Spare, working


class NeuralScorer:
    """With no checkpoint, it is the model as it stands before training."""

    def __init__(
        self,
        kind: Neural,
        config: Config,
        checkpoint: Checkpoint | None,
        spare: Spare | None = None,
    ):
        spare = spare or Spare()
        learner = kind.saved(config, checkpoint.model()) if checkpoint else kind.new(config, ())
        if not checkpoint:  # Nothing has trained or will, so every weight can be held narrow.
            learner.frozen, learner.frozen_from_seed = frozenset(learner.shapes), True
        mesh = None
        if config.mesh == MeshConfig() and _needs_sharding(learner, checkpoint):
            mesh = widest_mesh(learner.shapes, learner.tensor_parallel_limit)
        self.engine, self.resources = spare.engine_for(learner, mesh=mesh), learner.resources
        with working(self.engine):
            if checkpoint:
                params, frozen = checkpoints.restore_parameters(checkpoint, spare)
            else:
                params, frozen = spare.initial_parameters()
        self.params = params | frozen

    def __call__(
        self, questions: Sequence[Question], journal: Journal | None = None
    ) -> list[Answer]:
        engine = self.engine
        examples = engine.learner.encode(questions)
        plans = engine.scoring_plans(examples)
        done: list[Any] = []
        if journal:  # Other devices have other batches, or another precision.
            work = f"{data_hash(questions)} {engine.device.platform} {plans}"
            done = journal.passes.setdefault(hashlib.sha256(work.encode()).hexdigest(), done)
        first, began = len(done), time.monotonic()
        if first:
            distributed.say(f"Scoring resumes after batch {first:,} of {len(plans):,}.")
        engine.prepare(examples, plans[first:], trains=False)
        batches = engine.answer_batches(self.params, examples, plans[first:])
        quiet = None if distributed.is_leader() else True  # None shows a bar only on a terminal.
        bar = tqdm(
            batches, "scoring", len(plans), False, initial=first, unit="batch", disable=quiet
        )
        with working(self.engine):
            for answers in bar:
                done.append([(int(n), a.scores, bool(a.truncated)) for n, a in answers.items()])
                if journal and distributed.is_leader() and journal.save_if_due() and bar.disable:
                    pace = len(done), len(plans), time.monotonic() - began
                    line = tqdm.format_meter(*pace, 0, "scoring", unit="batch", initial=first)
                    print(line, file=sys.stderr, flush=True)
        found = {n: Answer(tuple(scores), cut) for batch in done for n, scores, cut in batch}
        return [found[n] for n in range(len(questions))]


def _needs_sharding(learner: Learner, checkpoint: Checkpoint | None) -> bool:
    """Whether the weights were divided in training, or would take over half of a device."""
    if checkpoint and (checkpoint.config.mesh.fsdp, checkpoint.config.mesh.tensor) != (1, 1):
        return True
    size = sum(
        math.prod(shape) * (learner.dtype.itemsize if name in learner.frozen else 4)
        for name, shape in learner.shapes.items()
    )
    return 2 * size > (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
