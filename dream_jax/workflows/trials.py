"""Jobs that each have a folder, which any workers that share those divide between them."""

import contextlib
import time
import uuid
from collections.abc import Sequence

from etils import epath

from dream_jax import systems
from dream_jax.config import Config, flatten
from dream_jax.console import warn
from dream_jax.data import sources
from dream_jax.errors import DivergedError, UserError
from dream_jax.evaluation.exposure import check_no_leak
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files, followers, locking, outputs, runs
from dream_jax.storage.experiment import setting_of
from dream_jax.training.distributed import by_leader, gather, is_leader, say, together
from dream_jax.workflows.dependencies import experiment_of, fingerprint
from dream_jax.workflows.runner import Job, Runner
from dream_jax.workflows.train import exposure_after

_DIVERGED_FILE = "diverged.json"
_POLL_SECONDS = 1

Trial = tuple[Config, epath.Path]  # With its run folder, which holds dev/ and test/ too.


class Worker:
    """Without `training`, it scores each system as it stands."""

    def __init__(self, data: files.PathLike, training: bool = True, test: bool = True):
        self.data, self.training, self.runner = data, training, Runner()
        for split in ["dev", "test"] if test else ["dev"]:
            if split not in sources.available_splits(data):
                raise UserError(f"This scores a {split} split, and {data} has none. Give a folder.")
            self.runner.split(data, split)
        self.dev = self.runner.split(data, "dev").questions
        sources.require_answers(self.dev, data, "Dev needs every answer.")

    def check(self, trials: Sequence[Trial]) -> None:
        """Raises now what would stop any of these from starting, or from resuming."""
        rehearsed = set()
        for config, folder in trials:
            job, run = self._job(config, folder), runs.Run(folder)
            try:
                if not run.has_begun():
                    setting = str(setting_of(config))
                    if setting not in rehearsed:
                        self._rehearse(job)
                        rehearsed.add(setting)
                elif not self.training:
                    raise UserError(f"{folder} holds a trained run. Use a new --workdir.")
                elif not (folder / _DIVERGED_FILE).exists():
                    self.runner.is_trained(job)
            except UserError as error:
                raise UserError(f"{config.name}: {error}") from error

    def run(self, trials: Sequence[Trial], split: str = "dev") -> list[Predictions | None]:
        """Each trial's predictions, whichever worker makes them, or None if it diverged.

        A worker stays until all are done, so that it can take over from one that is killed.
        """
        results: dict[int, Predictions | None] = {}
        while True:
            done_before = len(results)
            for n, (config, folder) in enumerate(trials):
                with contextlib.ExitStack() as held:
                    if n not in results and _take(folder, held):
                        results[n] = self._attempt(self._job(config, folder, split), folder)
            if len(results) == len(trials):
                return [results[n] for n in range(len(trials))]
            if len(results) > done_before:
                say(f"Waiting for {len(trials) - len(results)} run(s) that other workers hold.")
            time.sleep(_POLL_SECONDS)

    def _job(self, config: Config, folder: epath.Path, split: str = "dev") -> Job:
        run = runs.Run(folder) if self.training else None
        return Job(config, self.data, split, folder / split, run=run)

    def _rehearse(self, job: Job) -> None:
        """All of a start that loads no weights and compiles nothing."""
        config = job.config
        kind = systems.kind_of(config)
        if not self.training and kind.needs_training:
            raise UserError(f"{config.system} has to be trained, so leave out --notrain.")
        data = self.runner.loaded(job)[0] if self.training else None
        if isinstance(kind, systems.Neural):
            from dream_jax.training.start import rehearse  # Imports Flax and Orbax.

            rehearse(kind, config, data, self.dev, self.runner.make_room(job))
        experiment = experiment_of(config)
        if data:
            seen = exposure_after(config, self.data, data, experiment)
            copied = seen.holds(self.dev, exactly=True)
            cure = "Give --config.train.drop_overlap."
            check_no_leak(copied, "Choosing a setting", "a run of it", cure)

    def _attempt(self, job: Job, folder: epath.Path) -> Predictions | None:
        def mark() -> str:
            trained = job.run and self.runner.loaded(job)[1]
            return fingerprint(job.config, None, flatten(job.config), trained)

        if gather((note := folder / _DIVERGED_FILE).exists())[0]:
            if gather(together(lambda: files.read_json(note).get("fingerprint") == mark()))[0]:
                return None
            by_leader(lambda: _set_aside(runs.Run(folder)))
        try:
            return self.runner.run([job])[0]
        except DivergedError as error:
            if job.split != "dev":
                raise
            warn(f"{job.config.name}, seed {job.config.train.seed}, diverged. {error}")
            record = {"diverged": str(error), "fingerprint": mark()}
        by_leader(lambda: files.write_json(note, record))
        return None


def why_diverged(folder: epath.Path) -> str | None:
    note = folder / _DIVERGED_FILE
    return files.read_json(note)["diverged"] if note.exists() else None


def _take(folder: epath.Path, held: contextlib.ExitStack) -> bool:
    """False if another worker has it. The leader takes it for all hosts."""

    def lock() -> bool:
        with contextlib.suppress(locking.TakenError):
            held.enter_context(locking.exclusive(folder / ".worker"))
            return True
        return False

    return gather(together(lambda: is_leader() and lock()))[0]


def _set_aside(run: runs.Run) -> None:
    """What diverged here was another experiment, so this one gets a fresh start."""
    aside = outputs.claim_folder(run.path / f"diverged-{uuid.uuid4().hex[:6]}")
    old = run.checkpoints_folder, run.metrics_file, run.flags_file, run.record_file
    for path in (*old, run.seen_file, run.path / followers.FOLDER, run.path / _DIVERGED_FILE):
        if path.exists():
            files.move(path, aside / path.name)
