"""Trains and scores many runs, which any workers that share their folders divide between them.

Each step leaves its result in the run's folder, and is skipped when that is already there.
"""

import functools
import gc
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax

from dream_jax import systems
from dream_jax.config import Config, Is, flatten, tagged, unflatten
from dream_jax.console import say, warn
from dream_jax.data import sources
from dream_jax.data.types import data_hash
from dream_jax.errors import DivergedError, UserError
from dream_jax.evaluation.predictions import Predictions, claim_output
from dream_jax.storage import files, locking, outputs, runs
from dream_jax.workflows.score import Split, score
from dream_jax.workflows.train import train
from dream_jax.workflows.training_data import source_hashes

FORMAT_VERSION = 1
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
        names = ["dev", "test"] if test and "test" in present else ["dev"]
        self.splits = {name: Split.load(data, name) for name in names}
        self.hashes = {name: data_hash(split.questions) for name, split in self.splits.items()}
        sources.require_answers(self.splits["dev"].questions, data, "Dev needs every answer.")
        self._hashes_by_mix: dict[str, dict[str, str]] = {}

    def dev(self, trials: Sequence[Trial]) -> list[Predictions | Diverged]:
        """Trains each run to its end, and scores its best step."""
        # Reading every mixture now also refuses a mistyped one before any run.
        for mix in {trial.config.train.mix for trial in trials} - self._hashes_by_mix.keys():
            hashes = source_hashes(self.data, mix) if self.training else {"dev": self.hashes["dev"]}
            self._hashes_by_mix[mix] = hashes
        return _divide(trials, self._saved_outcome, self._train_and_score)

    def test(self, trials: Sequence[Trial]) -> list[Predictions]:
        saved = functools.partial(self._saved, split="test")
        return _divide(trials, saved, functools.partial(self._score, split="test"))

    def _train_and_score(self, trial: Trial) -> Predictions | Diverged:
        config, run = trial
        claim_output(run.path / "dev")
        note = outputs.claim(run.path / _DIVERGED_FILE, outputs.json_opening("diverged"))
        try:
            if self.training and not self._is_trained(trial):
                say(f"Training {config.name}, seed {config.train.seed}, in {run.path}")
                _free_memory(config)
                if not train(config, self.data, run.path):
                    raise KeyboardInterrupt
            note.unlink(missing_ok=True)
            return self._saved(trial, "dev") or self._score(trial, "dev")
        except DivergedError as error:
            warn(f"{config.name}, seed {config.train.seed}, diverged. {error}")
            record = {"diverged": str(error), "format_version": FORMAT_VERSION}
            hashes = self._hashes_by_mix[config.train.mix]
            files.write_json(note, record | {"data_hashes": hashes, "config": flatten(config)})
            return Diverged(str(error))

    def _score(self, trial: Trial, split: str) -> Predictions:
        config, run = trial
        claim_output(run.path / split)
        say(f"Scoring {config.name}, seed {config.train.seed}, on {split}")
        _free_memory(config)
        if self.training:
            # A model that needed this mesh and precision to train may need them to be scored.
            system = systems.load(run.path, {key: config[key] for key in tagged(Is.HARDWARE)})
        else:
            system = systems.from_config(config)
        predictions = score(system, self.splits[split])
        predictions.write(run.path / split)
        return predictions

    def _is_about(self, record: dict[str, Any], trial: Trial) -> bool:
        same_data = (
            self._hashes_by_mix[trial.config.train.mix].items() <= record["data_hashes"].items()
        )
        return same_data and unflatten(record["config"]) == trial.config

    def _is_trained(self, trial: Trial) -> bool:
        return trial.run.is_finished() and self._is_about(trial.run.record(), trial)

    def _saved_outcome(self, trial: Trial) -> Predictions | Diverged | None:
        if (note := trial.run.path / _DIVERGED_FILE).exists():
            record = files.read_json(note)
            files.check_format(record, FORMAT_VERSION, note)
            if self._is_about(record, trial):
                return Diverged(record["diverged"])
        if self.training and trial.run.record_file.exists() and not self._is_trained(trial):
            return None  # `train` resumes it, or says what has changed.
        return self._saved(trial, "dev")

    def _saved(self, trial: Trial, split: str) -> Predictions | None:
        """None if there are none, or if the data or the best step has changed since."""
        folder = trial.run.path / split
        if not (folder / "metrics.json").exists():
            return None
        saved = Predictions.read(folder)
        before, now = flatten(unflatten(saved.metrics["config"])), flatten(trial.config)
        free = tagged(Is.FREE | Is.HARDWARE if self.training else Is.FREE)
        changes = [f"config.{k}" for k in now if now[k] != before.get(k) and k not in free]
        if changes or self.training != ("step" in saved.metrics):
            raise UserError(
                f"{folder} holds predictions of another {', '.join(changes) or '--train'}. "
                "Move them, or use a new --workdir."
            )
        checkpoints = trial.run.checkpoints()  # They may have been deleted to make room.
        is_best = not checkpoints or runs.best_of(checkpoints).step == saved.metrics.get("step")
        return saved if is_best and saved.metrics["data_hash"] == self.hashes[split] else None


def _free_memory(config: Config) -> None:
    """A reference cycle can keep the last model's arrays, and two models may not fit."""
    if isinstance(systems.kind_of(config), systems.Neural) and jax.live_arrays():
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
