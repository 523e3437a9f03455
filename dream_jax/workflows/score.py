"""Scores a system on a split, once or at each step that a run keeps."""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dream_jax import systems
from dream_jax.config import flatten
from dream_jax.console import warn
from dream_jax.data import sources
from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions, claim_output
from dream_jax.storage import files, runs
from dream_jax.training import distributed

_POLL_SECONDS = 2


@dataclass(frozen=True)
class Split:
    data: str
    name: str | None  # None for one file.
    questions: Sequence[Question]

    @classmethod
    def load(cls, data: files.PathLike, split: str) -> "Split":
        questions = sources.load_questions(data, split)
        name = split if sources.available_splits(data) else None
        return cls(sources.data_name(data), name, questions)


def score(system: systems.System, split: Split) -> Predictions:
    provenance: dict[str, Any] = {
        "name": system.config.name or system.config.system,
        "data": split.data,
    }
    provenance |= {"split": split.name, **system.provenance, "config": flatten(system.config)}
    return Predictions.from_answers(split.questions, system.answer(split.questions), provenance)


def evaluate(system: systems.System, data: files.PathLike, split: str = "dev") -> Predictions:
    """The result has `.metrics`, `.rows` and `.write(folder)`."""
    return score(system, Split.load(data, split))


def score_steps(
    run: runs.Run,
    overrides: Mapping[str, Any],
    split: Split,
    follow: bool,
    output: files.PathLike | None = None,
) -> Iterator[Predictions]:
    """Each kept step, oldest first. With `follow`, new ones too, until the run has finished.

    A step's folder under `output` is checked as soon as the step is seen.
    """

    def look() -> tuple[bool, list[str]]:
        finished = run.is_finished()  # First, so that a step saved at the very end is not missed.
        names = [folder.name for folder in run.step_folders() if folder.name not in seen]
        for name in names if output and distributed.is_leader() else []:
            claim_output(f"{output}/{name}")
        return finished, names

    seen: set[str] = set()
    while True:
        finished, names = distributed.gather(distributed.together(look))[0]
        for name in names:
            seen.add(name)
            folder = run.checkpoints_folder / name
            try:
                checkpoint = distributed.together(functools.partial(runs.Checkpoint.open, folder))
                distributed.check_same_everywhere("the checkpoint", [checkpoint.info, overrides])
                system = systems.from_checkpoint(checkpoint, overrides)
            except UserError:
                if all(distributed.gather(folder in run.step_folders())):
                    raise
                warn(f"The trainer removed step {name} before it could be scored.")
                continue
            yield score(system, split)
        if finished or not follow:
            break
        time.sleep(_POLL_SECONDS)
    if not seen:
        raise UserError(f"{run.path} holds no checkpoints. Name a run folder.")
