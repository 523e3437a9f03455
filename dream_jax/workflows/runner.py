"""A job, and the one runner of jobs. Commands only build lists of them.

Every host of a cluster makes the same calls. Whatever they could see differently, such as whether
a result is already there, they agree on before they act.
"""

import contextlib
import dataclasses
import functools
import gc
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from etils import epath

from dream_jax import systems
from dream_jax.config import Config, flatten
from dream_jax.data import sources
from dream_jax.data.types import Answer, Question, data_hash, extra_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.imported import read_answers
from dream_jax.evaluation.predictions import Journal, Predictions, claim_output
from dream_jax.storage import files, runs
from dream_jax.storage.experiment import differences, setting_of
from dream_jax.training.distributed import by_leader, check_same_everywhere, gather, say, together
from dream_jax.training.watch import Watch
from dream_jax.workflows.dependencies import exposure_of, fingerprint, scored_experiment
from dream_jax.workflows.train import resumed, resuming_config, train_to_end
from dream_jax.workflows.training_data import Loaded, load_training_data


class Split(NamedTuple):
    data: str
    name: str | None  # None for one file.
    questions: Sequence[Question]

    @classmethod
    def load(cls, data: sources.Data, split: str) -> "Split":
        questions = sources.load_questions(data, split)
        name = split if sources.available_splits(data) else None
        return cls(sources.data_name(data), name, questions)

    def fingerprint(self, config: Config, checkpoint: runs.Checkpoint | None, explain: bool) -> str:
        asked = self.data, self.name, data_hash(self.questions), extra_hash(self.questions), explain
        return together(lambda: fingerprint(config, checkpoint, asked))

    def predictions(
        self, answers: Sequence[Answer], about: dict[str, Any], **rest: Any
    ) -> Predictions:
        provenance = {"data": self.data, "split": self.name} | about
        return Predictions.from_answers(self.questions, answers, provenance, **rest)


@dataclasses.dataclass
class Job:
    """A system to score on a split. It is a checkpoint, or the best step of a run that the job
    trains first, or else the config as it stands."""

    config: Config
    data: files.PathLike
    split: str = "dev"
    output: epath.Path | None = None  # For the predictions.
    checkpoint: runs.Checkpoint | None = None
    run: runs.Run | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        if self.run:
            self.config = resuming_config(self.config, self.run)
        if self.config.model.shots and not self.config.model.shots_from and not self.checkpoint:
            model = dataclasses.replace(self.config.model, shots_from=str(self.data))
            self.config = dataclasses.replace(self.config, model=model)


class Runner:
    """Trains, scores, and skips what is done. It keeps whatever the next job may use again."""

    def __init__(self) -> None:
        self._spare: Any = None
        self._system: systems.System | None = None
        self._splits: dict[tuple[files.PathLike, str], Split] = {}
        self._loaded: tuple[object, Loaded] | None = None

    def run(self, jobs: Sequence[Job]) -> list[Predictions]:
        claim(jobs)
        return [self._run(job) for job in jobs]

    def train(self, job: Job) -> None:
        """Starts or resumes the job's run, and scores nothing. A signal raises `Stopped`."""
        assert job.run
        spare = self.make_room(job)
        train_to_end(job.config, job.data, job.run, together(lambda: self.loaded(job)), spare)

    def _run(self, job: Job) -> Predictions:
        split, checkpoint = self.split(job.data, job.split), job.checkpoint
        if job.run:
            if not gather(together(lambda: self.is_trained(job)))[0]:
                say(f"Training {job.config.name}, seed {job.config.train.seed}, in {job.run.path}")
                self.train(job)
            # Its checkpoints may have been deleted to make room, and then its result must stand.
            saved = None if job.run.step_folders() else _earlier(job)
            stands = bool(saved and saved.metrics["data_hash"] == data_hash(split.questions))
            if all(gather(stands)) and saved:
                say(f"{job.output} stays as it was scored, since its checkpoints are gone.")
                return saved
            checkpoint = together(functools.partial(runs.find_checkpoint, job.run.path))
        check_same_everywhere("the system", [flatten(job.config), checkpoint and checkpoint.info])

        saved = together(lambda: _earlier(job))
        wanted = split.fingerprint(job.config, checkpoint, job.explain)
        if all(gather(bool(saved and saved.metrics.get("fingerprint") == wanted))) and saved:
            say(f"{job.output} is already scored.")
            return _refreshed(saved, job, checkpoint)
        system = job.config, checkpoint
        if not self._system or (self._system.config, self._system.checkpoint) != system:
            self._system = systems.build(*system, self.make_room(job))
        return score(self._system, split, job.output, job.explain)

    def split(self, data: files.PathLike, name: str) -> Split:
        if (data, name) not in self._splits:
            self._splits[data, name] = split = together(lambda: Split.load(data, name))
            check_same_everywhere("the data", data_hash(split.questions))
        return self._splits[data, name]

    def loaded(self, job: Job) -> Loaded:
        """What it trains on. Reading and searching for overlap take seconds, so jobs share it."""
        train = job.config.train
        key = job.data, setting_of(job.config), train.seed if train.data_share < 1 else None
        if not self._loaded or self._loaded[0] != key:
            self._loaded = key, load_training_data(job.config, job.data)
        data, hashes = self._loaded[1]
        return dataclasses.replace(data, seed=train.seed), hashes

    def is_trained(self, job: Job) -> bool:
        """False for a run that `train` would resume or extend. It refuses another experiment."""
        if not job.run or not job.run.has_begun():
            return False
        now = resumed(job.config, self.loaded(job)[1], job.run)
        return job.run.is_finished() and not differences(job.run.experiment(), now, ["name"])

    def make_room(self, job: Job) -> Any:
        """Two models may not fit. Returns what networks share: a backbone, and its programs."""
        self._system = None
        if isinstance(systems.kind_of(job.config), systems.Neural):
            from dream_jax.training.spare import Spare  # Slow to import.

            self._spare = self._spare or Spare()
            if jax.live_arrays():  # A reference cycle can keep the last model's.
                gc.collect()
        return self._spare


def claim(jobs: Sequence[Job]) -> None:
    """Refuses, before any work, a folder that cannot take its job's predictions."""
    by_leader(lambda: [claim_output(job.output) for job in jobs if job.output])


def _earlier(job: Job) -> Predictions | None:
    with contextlib.suppress(UserError):
        return Predictions.read(job.output) if job.output else None
    return None


def _refreshed(saved: Predictions, job: Job, checkpoint: runs.Checkpoint | None) -> Predictions:
    """A run can finish or be renamed, and a checkpoint be calibrated, with no change to a score."""
    kept = {k: v for k, v in saved.metrics.items() if k not in ("unfinished", "temperature")}
    result = dataclasses.replace(saved, metrics=kept | systems.origin_of(job.config, checkpoint))
    by_leader(lambda: result.write(job.output) if job.output and result != saved else None)
    return result


def score(
    system: systems.System, split: Split, output: epath.Path | None = None, explain: bool = False
) -> Predictions:
    """Writes the result to any `output`. If it was killed before, it goes on from there."""
    config, checkpoint = system.config, system.checkpoint
    mark = split.fingerprint(config, checkpoint, explain)
    experiment = scored_experiment(config, checkpoint)
    about = system.provenance | {"fingerprint": mark} | experiment.to_json()
    trained = together(lambda: exposure_of(experiment, checkpoint))
    # Beside the output it outlives a machine that is taken away, which the cache may not.
    folder = files.as_path(output or files.cache_folder("scoring"))
    journal = Journal(folder / f".scoring-{mark}.json")
    journal.passes = gather(journal.passes)[0]
    with Watch("evaluate", config, output) as watch:
        answers = system.answer(split.questions, explain, journal)
        result = split.predictions(answers, about, trained=trained)
        by_leader(lambda: result.write(output) if output else None)
        watch.record(result.metrics)
    by_leader(journal.discard)
    return result


def evaluate(system: systems.System, data: sources.Data, split: str = "dev") -> Predictions:
    """The result has `.metrics`, `.rows` and `.write(folder)`."""
    return score(system, Split.load(data, split))


def score_file(
    path: files.PathLike, split: Split, name: str | None = None, output: str | None = None
) -> Predictions:
    """The predictions of another tool, whose answers are in a file."""
    source = files.as_path(sources.split_options(path)[0])
    replaced = output and os.path.realpath(files.as_path(output) / "predictions.jsonl")
    if os.path.realpath(source) == replaced:
        raise UserError(f"--output would replace {path}. Name another folder.")
    answers, about = read_answers(path, split.questions, split.name)
    about |= {"name": name or source.stem, "scores_file": str(source)}
    about["config"] = {"system": "imported"}
    result = split.predictions(answers, about, blank=set(about.pop("blank")))
    by_leader(lambda: result.write(output) if output else None)
    return result
