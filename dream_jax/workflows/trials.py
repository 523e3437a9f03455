"""Trains and scores many runs, which any workers that share their folders divide between them.

Each step leaves its result in the run's folder, and is skipped when that is already there.
"""

import functools
import gc
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax

from dream_jax import systems
from dream_jax.config import Config, Is, flatten, tagged
from dream_jax.console import say, warn
from dream_jax.data import sources
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import data_hash
from dream_jax.errors import DivergedError, UserError
from dream_jax.evaluation.predictions import Predictions, claim_output
from dream_jax.nn.learner import Neural
from dream_jax.storage import files, locking, outputs, runs
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.workflows.dependencies import experiment_of
from dream_jax.workflows.score import Split, score
from dream_jax.workflows.train import read_data, train_to_end

FORMAT_VERSION = 2
_DIVERGED_FILE = "diverged.json"
_POLL_SECONDS = 1

T = TypeVar("T")


class Trial(NamedTuple):
    config: Config
    run: runs.Run


class Diverged(NamedTuple):
    reason: str


class Worker:
    """Without `training`, it scores each system as it stands."""

    def __init__(self, data: files.PathLike, training: bool = True, test: bool = True):
        self.data, self.training = data, training
        present = sources.available_splits(data)
        if "dev" not in present:
            raise UserError(f"This chooses on a dev split, and {data} has none. Give a folder.")
        if test and "test" not in present:
            raise UserError(f"This scores a test split, and {data} has none.")
        self.splits = {name: Split.load(data, name) for name in ["dev", "test"][: 1 + test]}
        self.hashes = {name: data_hash(split.questions) for name, split in self.splits.items()}
        sources.require_answers(self.splits["dev"].questions, data, "Dev needs every answer.")
        self._data_hashes: dict[tuple, dict[str, str]] = {}
        self._last_read: tuple[tuple, TrainingData] | None = None

    def check(self, trials: Sequence[Trial]) -> None:
        """Raises now what would stop any of these runs from starting, or from resuming."""
        tried = set()
        for trial in trials:
            setting = str(flatten(trial.config) | {SEED: 0})
            if self._saved_outcome(trial) or trial.run.has_begun() or setting in tried:
                continue
            tried.add(setting)
            try:
                self._rehearse(trial.config)
            except UserError as error:
                raise UserError(f"{trial.config.name}: {error}") from error

    def dev(self, trials: Sequence[Trial]) -> list[Predictions | Diverged]:
        """Trains each run to its end, and scores its best step."""
        return _divide(trials, self._saved_outcome, self._train_and_score)

    def test(self, trials: Sequence[Trial]) -> list[Predictions]:
        saved = functools.partial(self._saved, split="test")
        return _divide(trials, saved, functools.partial(self._score, split="test"))

    def _rehearse(self, config: Config) -> None:
        """All of a start that loads no weights and compiles nothing."""
        kind = systems.kind_of(config)
        if not self.training and (kind.needs_training if isinstance(kind, Neural) else kind.fit):
            raise UserError(f"{config.system} has to be trained, so leave out --notrain.")
        if isinstance(kind, Neural):
            from dream_jax.training import engine, schedule, start  # Imports Flax and Orbax.

            data = self._training_data(config) if self.training else None
            learner = start.new_learner(kind, config, data.train if data else ())
            engine.Engine(learner)
            learner.encode(self.splits["dev"].questions)
            if data:
                schedule.Schedule(learner, data)
        experiment_of(config)

    def _training_data(self, config: Config) -> TrainingData:
        if not self._last_read or self._last_read[0] != _data_key(config):
            data, self._data_hashes[_data_key(config)] = read_data(config, self.data)
            self._last_read = _data_key(config), data
        return self._last_read[1]

    def _experiment(self, config: Config) -> Experiment:
        if self.training and _data_key(config) not in self._data_hashes:
            self._training_data(config)
        return experiment_of(config, self._data_hashes.get(_data_key(config)), missing_ok=True)

    def _train_and_score(self, trial: Trial) -> Predictions | Diverged:
        config, run = trial
        claim_output(run.path / "dev")
        note = outputs.claim(run.path / _DIVERGED_FILE, "diverged")
        if note.exists():  # It is of another experiment, and this one gets a fresh start.
            aside = outputs.claim_folder(run.path / f"diverged-{uuid.uuid4().hex[:6]}")
            old = run.checkpoints_folder, run.metrics_file, run.flags_file, run.record_file, note
            for path in (path for path in old if path.exists()):
                files.move(path, aside / path.name)
        try:
            if self.training and not self._is_trained(trial):
                say(f"Training {config.name}, seed {config.train.seed}, in {run.path}")
                _free_memory(config)
                train_to_end(config, self.data, run.path)
            return self._saved(trial, "dev") or self._score(trial, "dev")
        except DivergedError as error:
            warn(f"{config.name}, seed {config.train.seed}, diverged. {error}")
            record: dict[str, Any] = {"diverged": str(error), "format_version": FORMAT_VERSION}
            files.write_json(note, record | self._experiment(config).to_json())
            return Diverged(str(error))

    def _score(self, trial: Trial, split: str) -> Predictions:
        config, run = trial
        claim_output(run.path / split)
        say(f"Scoring {config.name}, seed {config.train.seed}, on {split}")
        _free_memory(config)
        if self.training:
            # A model that needed this mesh and precision to train may need them to be scored.
            best, hardware = runs.find_checkpoint(run.path), tagged(Is.HARDWARE)
            scored = systems.checkpoint_config(best, {key: config[key] for key in hardware})
            scored.plugins = config.plugins  # With any watchers.
            system = systems.build(scored, best)
        else:
            system = systems.from_config(config)
        return score(system, self.splits[split], run.path / split)

    def _is_trained(self, trial: Trial) -> bool:
        """False for a run that `train` would resume or extend. It refuses another experiment."""
        if not trial.run.has_begun():
            return False
        now = self._experiment(trial.config)
        if trial.run.has_results():
            trial.run.check_same(now)
        return trial.run.is_finished() and not differences(trial.run.experiment(), now)

    def _saved_outcome(self, trial: Trial) -> Predictions | Diverged | None:
        now = self._experiment(trial.config)
        if (note := trial.run.path / _DIVERGED_FILE).exists():
            record = files.read_json(note)
            files.check_format(record, FORMAT_VERSION, note)
            is_same = not differences(Experiment.read(record), now)
            return Diverged(record["diverged"]) if is_same else None
        if self.training and trial.run.has_begun() and not self._is_trained(trial):
            return None
        return self._saved(trial, "dev")

    def _saved(self, trial: Trial, split: str) -> Predictions | None:
        """None if there are none, or if the split or the best step has changed since."""
        folder = trial.run.path / split
        if not (folder / "metrics.json").exists():
            return None
        saved = Predictions.read(folder)
        free = tagged(Is.FREE | Is.HARDWARE if self.training else Is.FREE)
        found = differences(Experiment.read(saved.metrics), self._experiment(trial.config), free)
        if self.training != ("step" in saved.metrics):
            found["--train"] = "--train has changed"
        if found:
            raise UserError(
                f"{folder} holds predictions of a different run: {'; '.join(found.values())}. "
                "Move them, or use a new --workdir."
            )
        checkpoints = trial.run.checkpoints()  # They may have been deleted to make room.
        if "inputs" not in saved.metrics and (checkpoints or not self.training):
            return None  # An older format settled ties another way, so its figures do not compare.
        is_best = not checkpoints or runs.best_of(checkpoints).step == saved.metrics.get("step")
        return saved if is_best and saved.metrics["data_hash"] == self.hashes[split] else None


def _data_key(config: Config) -> tuple:
    """Runs that agree in this read the same data, which takes seconds to search for overlap."""
    seed = config.train.seed if config.train.data_share < 1 else None
    return seed, config.hide_dialogue, *(config[key] for key in tagged(Is.DATA))


def _free_memory(config: Config) -> None:
    """A reference cycle can keep the last model's arrays, and two models may not fit."""
    if isinstance(systems.kind_of(config), Neural) and jax.live_arrays():
        gc.collect()


def _divide(
    trials: Sequence[Trial], saved: Callable[[Trial], T | None], work: Callable[[Trial], T]
) -> list[T]:
    """Every trial's result, whichever worker makes it.

    A worker stays until all are done, so that it can take over from one that is killed.
    """
    results: dict[int, T] = {}
    waiting = 0
    while True:
        for n, trial in enumerate(trials):
            if n in results:
                continue
            try:
                with locking.exclusive(trial.run.path / ".worker"):
                    results[n] = saved(trial) or work(trial)
            except locking.TakenError:
                continue
        if len(results) == len(trials):
            return [results[n] for n in range(len(trials))]
        if waiting != (waiting := len(trials) - len(results)):
            say(f"Waiting for {waiting} run(s) that other workers hold.")
        time.sleep(_POLL_SECONDS)
