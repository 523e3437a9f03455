"""The training loop of every neural system."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np

from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.data.mixtures import TrainingData
from dream_jax.errors import Stopped, UserError
from dream_jax.nn.learner import Batch, Neural
from dream_jax.storage.runs import Run
from dream_jax.training import distributed, runtime
from dream_jax.training.checkpoints import Saver, set_aside_after
from dream_jax.training.distributed import is_leader, say
from dream_jax.training.optimizer import learning_rate
from dream_jax.training.progress import MetricsLog, Progress, profiling
from dream_jax.training.schedule import Schedule, Step
from dream_jax.training.sharding import row_devices
from dream_jax.training.spare import Spare, working
from dream_jax.training.start import Start
from dream_jax.training.validation import Baseline, Validator, out_of_patience
from dream_jax.training.watch import Watch


class Trainer:
    """Making one checks and loads everything, and changes nothing on disk. `fit` trains."""

    def __init__(
        self,
        kind: Neural,
        config: Config,
        run: Run,
        data: TrainingData,
        baseline: Baseline,
        spare: Spare | None = None,
    ):
        self.config, self.run = config.train, run
        spare = spare or Spare()
        if config.train.deterministic:
            runtime.check_deterministic()
        start = Start(kind, config, run, data.train)
        self.schedule = Schedule(start.learner, data, spare.encoded(start.learner, data.epoch(0)))
        self.total, self.horizon = self.schedule.total, self.schedule.horizon
        if self.total < start.step:
            raise UserError(
                f"{run.path} is already at step {start.step}, past the {self.total} that "
                "config.train.max_steps or .epochs asks for. Raise that, or use a new --workdir."
            )
        self.engine = spare.engine_for(start.learner, self.horizon)
        with working(self.engine):
            upcoming = self.schedule.rest_of_epoch(start.step)
            self.engine.prepare(self.schedule.examples, upcoming, trains=True)
            self.validator = Validator(self.engine, data, baseline)
            if start.step < self.total:
                self.validator.prepare()
            self.state, self.frozen = start.load(spare)
        self.step = start.step
        self._introduce(len(data.train))

    def _introduce(self, questions: int) -> None:
        learner, mesh, examples = self.engine.learner, self.engine.mesh, self.schedule.examples
        sizes = {name: math.prod(shape) for name, shape in learner.shapes.items()}
        trained = sum(size for name, size in sizes.items() if name not in learner.frozen)
        say(f"What the model reads:\n{examples.show()}\n")
        say(
            f"Training {trained:,} of {sum(sizes.values()):,} parameters in {learner.dtype} on "
            f"{mesh.size} {self.engine.device.platform} device(s), for {self.total:,} steps over "
            f"{questions:,} questions ({examples.truncated:,} with a cut dialogue)."
        )
        for remark in learner.remarks:
            say(remark)
        if is_leader() and (idle := self.engine.idle_share(self.schedule.epoch(0)[1])) >= 0.5:
            warn(
                f"{idle:.0%} of this mesh would work on rows of padding. Use fewer devices, or set "
                f"config.train.rows and config.train.min_rows to {row_devices(mesh)} or more."
            )
        if self.step:
            say(f"Resuming from step {self.step}.")
            if (before := self.run.record()["horizon"]) != self.horizon:
                say(f"The learning-rate schedule now ends at step {self.horizon}, not {before}.")

    def fit(self, watch: Watch) -> None:
        """Trains to the end, or saves and raises `Stopped` on a signal."""
        distributed.by_leader(lambda: set_aside_after(self.run, self.step))
        experiment = distributed.together(self.run.experiment)
        log = MetricsLog(self.run, self.step)
        with (
            working(self.engine),
            distributed.stop_requests() as stop_signal,
            closing(Progress(log, watch, self.engine.mesh, self.step, self.total)) as progress,
            closing(Saver(self.run, self.engine.learner, experiment)) as saver,
            ExitStack() as profile,
        ):
            if not out_of_patience(log.records, self.config):
                self._take_steps(progress, saver, profile, stop_signal)

    def _take_steps(
        self, progress: Progress, saver: Saver, profile: ExitStack, stop_signal: Callable[[], int]
    ) -> None:
        config, alarm = self.config, distributed.Alarm(60 * self.config.checkpoint_minutes)
        for planned, batch in self._batches():
            # The update, under the profiler if that was asked for.
            step = planned.number
            if step == config.profile_from:
                profile.enter_context(profiling(self.run))
            rate = learning_rate(config, step - 1, self.horizon)
            scalars = np.uint32(config.seed), np.uint32(step), np.float32(rate)
            self.state, metrics = self.engine.train_step(self.state, self.frozen, batch, *scalars)
            progress.add_step(step, metrics | {"learning_rate": rate, "epoch": planned.epochs})
            saver.check()
            if config.profile_from and step == config.profile_from + config.profile_steps - 1:
                progress.catch_up()
                profile.close()

            # Dev accuracy.
            stopping, dev = stop_signal(), {}
            if self.validator.sets and planned.evaluates:
                progress.catch_up()
                dev = self.validator.measure(self.state.params | self.frozen)
                progress.write(step, dev)
                say(f"Step {step}: {self.validator.describe(dev)}")

            # The checkpoint. The log goes first, so that it is never behind.
            is_due = config.checkpoint_every > 0 and step % config.checkpoint_every == 0
            if alarm.rings(metrics) or is_due or dev or stopping or step == self.total:
                progress.catch_up()
                progress.log.flush()
                saver.save(step, self.state, dev.get("dev_accuracy"), self.frozen)
                alarm.reset()
                progress.step_began = time.perf_counter()

            # Stopping before the end.
            if stopping:
                distributed.together(saver.wait)
                say(f"Stopped at step {step}. The same command resumes from there.")
                raise Stopped(128 + stopping)
            if dev and out_of_patience(progress.log.records, config):
                say(f"Stopping early: no gain on dev in {config.patience} evaluations.")
                break
        distributed.together(saver.wait)

    def _batches(self) -> Iterator[tuple[Step, Batch]]:
        """Another thread prepares the next batch while the caller works on this one."""
        batches = (
            (step, self.engine.batch(step.examples, step.plan, self.config.accumulation))
            for step in self.schedule.steps(self.step)
        )
        with ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next, batches, None)
            while (ready := upcoming.result()) is not None:
                upcoming = pool.submit(next, batches, None)
                yield ready
