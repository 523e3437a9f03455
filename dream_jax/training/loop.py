"""The training loop of every neural system."""

import contextlib
import math
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
from tqdm import tqdm

from dream_jax.config import Config
from dream_jax.data.mixtures import TrainingData
from dream_jax.errors import DivergedError, UserError
from dream_jax.nn.learner import Neural
from dream_jax.storage.runs import Run
from dream_jax.training import checkpoints, distributed
from dream_jax.training.distributed import say
from dream_jax.training.engine import Metrics
from dream_jax.training.metrics import MetricsLog
from dream_jax.training.optimizer import learning_rate
from dream_jax.training.schedule import Schedule
from dream_jax.training.start import find_start
from dream_jax.training.validation import Baseline, Validator, out_of_patience


class Trainer:
    """Making one checks and loads everything, and changes nothing on disk. `fit` trains."""

    def __init__(
        self, kind: Neural, config: Config, run: Run, data: TrainingData, baseline: Baseline
    ):
        self.config, self.run = config.train, run
        self.engine, self.state, self.frozen, self.step = find_start(kind, config, run, data.train)
        self.schedule = Schedule(self.engine.learner, data)
        self.examples, self.total = self.schedule.examples, self.schedule.total
        self.validator = Validator(self.engine, data, baseline) if data.dev else None
        self.horizon = self.config.schedule_steps or self.total
        if self.total < self.step:
            raise UserError(
                f"{run.path} is already at step {self.step}, past the {self.total} that "
                "config.train.max_steps or .epochs asks for. Raise that, or use a new --workdir."
            )
        if self.total > self.horizon and self.config.schedule != "constant":
            raise UserError(
                f"The learning rate reaches zero at config.train.schedule_steps={self.horizon}, "
                f"before the run's {self.total} steps end."
            )
        self._introduce(len(data.train))

    def _introduce(self, questions: int) -> None:
        learner, mesh = self.engine.learner, self.engine.mesh
        sizes = {name: math.prod(shape) for name, shape in learner.shapes.items()}
        trained = sum(size for name, size in sizes.items() if name not in learner.frozen)
        say(f"What the model reads:\n{self.examples.show()}\n")
        say(
            f"Training {trained:,} of {sum(sizes.values()):,} parameters in {learner.dtype} on "
            f"{mesh.size} {jax.default_backend()} device(s), for {self.total:,} steps over "
            f"{questions:,} questions ({self.examples.truncated:,} with a cut dialogue)."
        )
        if self.step:
            say(f"Resuming from step {self.step}.")
            if (before := self.run.record()["horizon"]) != self.horizon:
                say(f"The learning-rate schedule now ends at step {self.horizon}, not {before}.")

    def fit(self) -> bool:
        """Trains to the end and returns true, or saves and returns false if asked to stop."""
        distributed.by_leader(lambda: checkpoints.set_aside_after(self.run, self.step))
        with contextlib.ExitStack() as stack:
            should_stop = stack.enter_context(distributed.stop_requests())
            self._log = stack.enter_context(contextlib.closing(MetricsLog(self.run, self.step)))
            self._saver = checkpoints.Saver(self.run, self.engine.learner)
            stack.callback(self._saver.close)
            self._bar = stack.enter_context(
                tqdm(
                    total=self.total,
                    initial=self.step,
                    unit="step",
                    smoothing=0.05,
                    mininterval=0.2 if sys.stderr.isatty() else 20,
                    disable=not distributed.is_leader(),
                )
            )
            self._profile = stack.enter_context(contextlib.ExitStack())
            return self._take_steps(should_stop)

    def _take_steps(self, should_stop: Callable[[int], bool]) -> bool:
        config = self.config
        unread: list[tuple[int, Metrics]] = []
        self._clock = time.monotonic()
        if out_of_patience(self._log.records, config):
            return True
        for step, examples, plan, epochs in self.schedule.steps(self.step):
            if step == config.profile_from:
                self._profile.enter_context(jax.profiler.trace(str(self.run.path / "tensorboard")))
            rate = learning_rate(config, step - 1, self.horizon)
            batch = self.engine.batch(examples, plan, config.accumulation)
            scalars = np.uint32(config.seed), np.uint32(step), np.float32(rate)
            self.state, metrics = self.engine.train_step(self.state, self.frozen, batch, *scalars)
            unread.append((step, metrics | {"learning_rate": rate}))
            if config.profile_from and step == config.profile_from + config.profile_steps - 1:
                jax.block_until_ready(metrics)
                self._profile.close()

            stopping = should_stop(step)
            last = step == self.total
            validating = last or (
                step % config.eval_every == 0 if config.eval_every else epochs % 1 == 0
            )
            periodic = config.checkpoint_every and step % config.checkpoint_every == 0
            saving = stopping or last or periodic or (validating and self.validator)
            # A step that is still running is read later, so the device never waits for the host.
            while len(unread) > (0 if saving or metrics["loss"].is_ready() else 1):
                self._record(*unread.pop(0))
            if saving:
                self._save(step, validating)
            if stopping and not last:
                say(f"Stopped at step {step}. The same command resumes from there.")
                return False
            if validating and out_of_patience(self._log.records, config):
                say(f"Stopping early: no gain on dev in {config.patience} evaluations.")
                break
        return True

    def _record(self, step: int, metrics: Metrics) -> None:
        values = {name: np.asarray(value).item() for name, value in metrics.items()}
        if not all(map(math.isfinite, values.values())):
            raise DivergedError(
                f"The loss or its gradient is not finite at step {step}. Earlier checkpoints are "
                "kept. Try a lower config.train.learning_rate in a new --workdir."
            )
        self._saver.check()
        previous, self._clock = self._clock, time.monotonic()
        self._log.write(step, values | {"seconds": round(self._clock - previous, 4)})
        self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
        self._bar.update()

    def _save(self, step: int, validating: bool) -> None:
        dev = {}
        if validating and self.validator:
            dev = self.validator.measure(self.state.params | self.frozen)
            self._log.write(step, dev)
            say(f"Step {step}: {self.validator.describe(dev)}")
        self._log.flush()  # Before the checkpoint, so that the log is never behind it.
        self._saver.save(step, self.state, dev.get("dev_accuracy"))
        self._clock = time.monotonic()
