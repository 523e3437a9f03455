"""Scores one system on one split, and records what the result depends on."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dream_jax import systems
from dream_jax.config import Config
from dream_jax.data import leaks, sources
from dream_jax.data.types import Answer, Question, data_hash, extra_hash
from dream_jax.evaluation.imported import read_answers
from dream_jax.evaluation.journal import Journal
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files, runs
from dream_jax.training import distributed
from dream_jax.training.watching import Watch
from dream_jax.workflows.dependencies import scored_experiment


@dataclass(frozen=True)
class Split:
    data: str
    name: str | None  # None for one file.
    questions: Sequence[Question]
    seen: Sequence[bool] | None = None  # Whether each question recurs in the training split.

    @classmethod
    def load(cls, data: sources.Data, split: str) -> "Split":
        questions = sources.load_questions(data, split)
        name = split if sources.available_splits(data) else None
        return cls(sources.data_name(data), name, questions, leaks.seen(data, split, questions))

    def predictions(self, name: str, answers: Sequence[Answer], **about: Any) -> Predictions:
        provenance = {"name": name, "data": self.data, "split": self.name, **about}
        return Predictions.from_answers(self.questions, answers, provenance, self.seen)


def evaluate(system: systems.System, data: sources.Data, split: str = "dev") -> Predictions:
    """The result has `.metrics`, `.rows` and `.write(folder)`."""
    return score(system, Split.load(data, split))


def score(
    system: systems.System,
    split: Split,
    output: files.PathLike | None = None,
    explain: bool = False,
) -> Predictions:
    """Writes the result to any `output`. If it was killed before, it goes on from there."""
    config = system.config
    record = distributed.together(lambda: record_of(config, system.checkpoint, split))
    # Beside the output it outlives a machine that is taken away, which the cache may not.
    folder = files.as_path(output) if output else files.cache_folder("scoring")
    journal = Journal(folder / f".scoring-{record['fingerprint']}.json")
    journal.passes = distributed.gather(journal.passes if distributed.is_leader() else None)[0]
    with Watch("evaluate", config, output) as watch:
        answers, name = system.answer(split.questions, explain, journal), config.name
        result = split.predictions(name or config.system, answers, **system.provenance, **record)
        if output:
            distributed.by_leader(lambda: result.write(output))
        watch.record(result.metrics)
    distributed.by_leader(journal.discard)
    return result


def score_file(path: files.PathLike, split: Split, name: str | None = None) -> Predictions:
    """The predictions of another tool, whose answers are in a file."""
    answers, logits = read_answers(path, split.questions)
    source = files.as_path(path)
    about = {"scores_file": str(source), "logits": logits, "config": {"system": "imported"}}
    return split.predictions(name or source.stem, answers, **about)


def record_of(config: Config, checkpoint: runs.Checkpoint | None, split: Split) -> dict[str, Any]:
    """It loads no model. Two scorings with one `fingerprint` give the same predictions."""
    record = scored_experiment(config, checkpoint).to_json()
    data = split.data, split.name, data_hash(split.questions), extra_hash(split.questions)
    everything = [record, checkpoint and checkpoint.info, data, split.seen, _code_hash()]
    return {
        "fingerprint": hashlib.sha256(json.dumps(everything).encode()).hexdigest()[:32]
    } | record


@functools.cache
def _code_hash() -> str:
    """A researcher who edits the package leaves its version as it was."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
