"""A neural model that is ready to answer questions."""

import hashlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from dream_jax.config import Config, Is, MeshConfig, flatten, tagged
from dream_jax.data.types import Answer, Question, data_hash
from dream_jax.evaluation.journal import Journal
from dream_jax.nn.learner import Learner, Neural
from dream_jax.storage.runs import Checkpoint
from dream_jax.training import checkpoints, distributed
from dream_jax.training.chips import out_of_memory_explained
from dream_jax.training.engine import Engine
from dream_jax.training.sharding import widest_mesh


class NeuralScorer:
    """With no checkpoint, it is the model as it stands before training.

    It leaves its compiled step and its frozen weights in `spare`, for a next checkpoint that
    differs only in what was trained. Any other frees them before it loads its own.
    """

    def __init__(
        self, kind: Neural, config: Config, checkpoint: Checkpoint | None, spare: list | None = None
    ):
        spare, record = [] if spare is None else spare, checkpoint.model() if checkpoint else None
        learner = kind.saved(config, record) if record is not None else kind.new(config, ())
        if not checkpoint:  # Nothing has trained or will, so every weight can be held narrow.
            learner.frozen = frozenset(learner.shapes)
        widen = config.mesh == MeshConfig() and _needs_sharding(learner, checkpoint)
        untrained = record, widen, learner.shapes, learner.frozen, _scoring_settings(learner)
        with out_of_memory_explained():
            if checkpoint and spare and spare[0] == untrained:
                _, self.engine, frozen = spare
                abstract = self.engine.abstract_state.params
                params = checkpoints.restore(checkpoint, "params", abstract)
            else:
                spare.clear()
                mesh = widest_mesh(learner.shapes, learner.tensor_parallel_limit) if widen else None
                self.engine = Engine(learner, mesh=mesh)
                params, frozen = (
                    checkpoints.restore_parameters(checkpoint, self.engine)
                    if checkpoint
                    else self.engine.initial_parameters()
                )
                if checkpoint and checkpoints.left_out(learner) == learner.frozen:
                    spare += untrained, self.engine, frozen
        self.params = params | frozen
        self.resources = learner.resources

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
        batches = engine.answer_batches(self.params, examples, plans[first:])
        quiet = None if distributed.is_leader() else True  # None shows a bar only on a terminal.
        bar = tqdm(
            batches, "scoring", len(plans), False, initial=first, unit="batch", disable=quiet
        )
        with out_of_memory_explained():
            for answers in bar:
                done.append([(int(n), a.scores, bool(a.truncated)) for n, a in answers.items()])
                if journal and distributed.is_leader() and journal.save_if_due() and bar.disable:
                    pace = len(done), len(plans), time.monotonic() - began
                    line = tqdm.format_meter(*pace, 0, "scoring", unit="batch", initial=first)
                    print(line, file=sys.stderr, flush=True)
        found = {n: Answer(tuple(scores), cut) for batch in done for n, scores, cut in batch}
        return [found[n] for n in range(len(questions))]


def _scoring_settings(learner: Learner) -> dict[str, Any]:
    """The keys that can change the step's program, its batches or the frozen weights."""
    settings, read = flatten(learner.config), tagged(Is.READING | Is.HARDWARE)
    if learner.frozen and learner.frozen_from_seed:
        read.append("train.seed")
    return {
        key: value
        for key, value in settings.items()
        if key != "name" and (key in read or not key.startswith("train."))
    }


def _needs_sharding(learner: Learner, checkpoint: Checkpoint | None) -> bool:
    """Whether the weights were divided in training, or would take over half of a device."""
    if checkpoint and (checkpoint.config.mesh.fsdp, checkpoint.config.mesh.tensor) != (1, 1):
        return True
    size = sum(
        math.prod(shape) * (learner.dtype.itemsize if name in learner.frozen else 4)
        for name, shape in learner.shapes.items()
    )
    return 2 * size > (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
