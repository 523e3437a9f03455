"""dream_jax's side of the comparison: the engine and the steps that `train` itself uses."""

import ctypes
import platform
import time
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.nn.batches import BatchPlan
from dream_jax.systems import new_learner
from dream_jax.training import runtime
from dream_jax.training.chips import CHIPS
from dream_jax.training.engine import Engine


class Ours:
    def __init__(self, config: Config, questions: Sequence[Question]):
        if not runtime.has_accelerator_plugin():
            runtime.keep_freed_memory()
        learner = new_learner(config, questions)
        self.examples = learner.encode(questions)
        train = config.train
        epoch = self.examples.plan(train.rows, train.row_length, np.random.default_rng(0))
        steps = train.max_steps or train.epochs * len(epoch)  # They settle whether it scans.
        self.engine = Engine(learner, jax.local_devices()[:1], steps=steps)
        params, self.frozen = self.engine.initial_parameters()
        self.state, self.step = self.engine.new_state(params), 0

    def _arguments(self, plan: BatchPlan) -> tuple:
        config = self.engine.config
        batch = self.engine.batch(self.examples, plan, config.accumulation)
        scalars = np.uint32(0), np.uint32(self.step), np.float32(config.learning_rate)
        return self.state, self.frozen, batch, *scalars

    def warm_up(
        self, trained: Sequence[BatchPlan], scored: Sequence[BatchPlan]
    ) -> dict[str, float]:
        """Compiles every shape, and takes one step."""
        start = time.perf_counter()
        self.engine.prepare(self.examples, trained, trains=True)
        self.engine.prepare(self.examples, scored, trains=False)
        self.engine.train_step.wait()
        self.engine.score_step.wait()
        seconds = time.perf_counter() - start
        self.train(trained[:1])
        return {"compile_seconds": seconds, "scanned": self.engine.scans}

    def train(self, plans: Sequence[BatchPlan]) -> None:
        for plan in plans:
            self.step += 1
            self.state, _ = self.engine.train_step(*self._arguments(plan))
        jax.block_until_ready(self.state)

    def evaluate(self, plans: Sequence[BatchPlan]) -> dict[int, tuple[float, ...]]:
        params = self.state.params | self.frozen
        scores = [
            self.engine.score_step(params, self.engine.batch(self.examples, p)) for p in plans
        ]
        return {
            index: answer.scores
            for plan, of_rows in zip(plans, scores, strict=True)
            for row, of_row in zip(plan.rows, np.asarray(of_rows), strict=False)
            for index, answer in self.examples.answers(row, of_row)
        }

    def rest(self) -> None:
        """Leaves its scratch memory to the peer."""
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def matmul_rate(self) -> float:
        """FLOP/s of a large square product in the compute precision: the best of a few."""
        size = 2048 if jax.default_backend() == "cpu" else 8192
        matrix = jnp.asarray(
            np.random.default_rng(0).normal(size=(size, size)), self.engine.learner.dtype
        )
        seconds = []
        for _ in range(6):
            start = time.perf_counter()
            (matrix @ matrix).block_until_ready()
            seconds.append(time.perf_counter() - start)
        return 2 * size**3 / min(seconds)

    def peak_rate(self) -> float:
        """The chip's published FLOP/s in bfloat16, or 0 if it is not one that we know."""
        kind = self.engine.device.device_kind
        return sum(chip.tflops * 1e12 for chip in CHIPS.values() if kind in chip.kinds)

    def device_peak_bytes(self) -> int:
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
