"""The predictions folder: predictions.jsonl and metrics.json. docs/files.md has their fields."""

import contextlib
import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from dream_jax.console import warn
from dream_jax.data.types import Answer, Question, choose, data_hash, leaders, tie_order
from dream_jax.errors import UserError
from dream_jax.evaluation.calibration import probabilities
from dream_jax.evaluation.exposure import UNKNOWN, Exposure, check_no_leak
from dream_jax.evaluation.statistics import accuracy_interval
from dream_jax.storage import files, outputs
from dream_jax.version import VERSION

FORMAT_VERSION = 3
SAVE_SECONDS = 20.0
_KIND = "predictions"
_TRAINED, _ROWS, _METRICS = "trained.gz", "predictions.jsonl", "metrics.json"
_OPTIONAL = ("seen", "evidence", "copied")  # A line has these only if they are known.
_REQUIRED = ("count", "correct", "name", "data", "data_hash", "config")  # Of metrics.json.
_NOT_OURS = "Name the --output of an evaluation. For another tool's answers, use evaluate --scores."


@dataclass(frozen=True, slots=True)
class Prediction:
    dialogue_id: str
    question_index: int
    scores: Sequence[float]
    prediction: int | None  # None for another tool's blank answer.
    label: int | None
    truncated: bool
    tie_order: Sequence[int]  # The file has no options' text, and an ensemble can tie too.
    seen: bool | None = None  # Whether the system has trained on the dialogue, or a rewording.
    evidence: Sequence[float] | None = None
    copied: bool | None = None  # The same, letter for letter.

    @property
    def blank(self) -> bool:
        return self.prediction is None


@dataclass(frozen=True)
class Predictions:
    rows: list[Prediction]
    metrics: dict[str, Any]
    trained: Exposure = field(default=UNKNOWN, repr=False, compare=False)  # For a student.
    folder: epath.Path | None = field(default=None, compare=False)  # Where it was read from.

    @classmethod
    def from_rows(
        cls, rows: list[Prediction], provenance: dict[str, Any], trained: Exposure = UNKNOWN
    ) -> "Predictions":
        metrics = {"format_version": FORMAT_VERSION, **_accuracy(rows), "count": len(rows)}
        metrics["truncated"] = sum(row.truncated for row in rows)
        metrics["ties"] = sum(len(leaders(row.scores)) > 1 for row in rows if not row.blank)
        metrics |= {"blank": sum(row.blank for row in rows), "trained_on": None}
        if all(row.seen is not None for row in rows):
            unseen = [row for row in rows if not row.seen]
            metrics |= {"trained_on": len(rows) - len(unseen), "unseen": _accuracy(unseen)}
        return cls(rows, metrics | {"version": VERSION} | provenance, trained)

    @classmethod
    def from_answers(
        cls,
        questions: Sequence[Question],
        answers: Sequence[Answer],
        provenance: dict[str, Any],
        trained: Exposure = UNKNOWN,
        blank: Collection[int] = (),
    ) -> "Predictions":
        seen, copied = trained.flags(questions), trained.flags(questions, exactly=True)
        rows = []
        for n, (q, a) in enumerate(zip(questions, answers, strict=True)):
            order = a.tie_order or tie_order(q)
            choice = None if n in blank else choose(a.scores, order)
            answer = a.scores, choice, q.label, a.truncated, order
            rows.append(Prediction(q.dialogue.id, q.index, *answer, seen[n], a.evidence, copied[n]))
        about: dict[str, Any] = {"data_hash": data_hash(questions)}
        if rotated := [a.order_dependent for a in answers if a.order_dependent is not None]:
            about["order_dependent"] = sum(rotated)
        return cls.from_rows(rows, about | provenance, trained)

    @property
    def name(self) -> str:
        return self.metrics["name"]

    @property
    def has_probabilities(self) -> bool:
        """A rule's scores have no scale, until `calibrate` has fitted one."""
        return self.metrics.get("logits", False) or "temperature" in self.metrics

    def probabilities(self, row: Prediction) -> list[float]:
        return probabilities(row.scores, self.metrics.get("temperature", 1))

    def _line(self, row: Prediction) -> str:
        line = {name: getattr(row, name) for name in row.__slots__}
        line = {name: x for name, x in line.items() if x is not None or name not in _OPTIONAL}
        if "temperature" in self.metrics:
            line["probabilities"] = self.probabilities(row)
        return json.dumps(line) + "\n"

    def write(self, output: files.PathLike) -> None:
        rows = "".join(map(self._line, self.rows))
        metrics = json.dumps(self.metrics, indent=2, ensure_ascii=False) + "\n"
        may_teach = self.metrics.get("split") not in ("dev", "test")  # Only then is it needed.
        trained = self.trained.to_bytes() if may_teach and self.trained != UNKNOWN else None
        contents = {_TRAINED: trained, _ROWS: rows, _METRICS: metrics}
        outputs.write(claim_output(output), _KIND, contents)

    @classmethod
    def read(cls, output: files.PathLike) -> "Predictions":
        """Also reads predictions.jsonl.gz."""
        folder = files.as_path(output)
        if not (folder / _METRICS).exists():
            raise UserError(f"{folder} has no metrics.json. {_NOT_OURS}")
        metrics = files.read_json(folder / _METRICS)
        files.check_format(metrics, FORMAT_VERSION, folder)
        path, packed = folder / _ROWS, folder / f"{_ROWS}.gz"
        lines = files.read_json_lines(packed if packed.exists() and not path.exists() else path)
        try:
            if metrics["format_version"] == 1:
                lines, metrics = _from_format_1(lines, metrics)
            fields = Prediction.__slots__
            rows = [Prediction(**{k: line[k] for k in fields if k in line}) for line in lines]
            count, correct, *_ = (metrics[key] for key in _REQUIRED)
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder} lacks a field ({error}). {_NOT_OURS}") from None
        if len(rows) != count:
            raise UserError(f"{path} has {len(rows)} of its {count} predictions.")
        if sum(row.prediction == row.label for row in rows if not row.blank) != correct:
            raise UserError(f"{folder}: metrics.json describes other predictions. Evaluate again.")
        return cls(rows, metrics, Exposure.read(folder, _TRAINED), folder)


def merged(records: Sequence[frozenset[str]]) -> Exposure:
    return Exposure(frozenset[str]().union(*records))


def refuse_leak(result: Predictions, doing: str) -> None:
    check_no_leak([row.copied for row in result.rows], doing, result.name, "Use other data.")


def _accuracy(rows: Sequence[Prediction]) -> dict[str, Any]:
    """Over the questions that have an answer."""
    labelled = [row for row in rows if row.label is not None]
    correct = [row.prediction == row.label for row in labelled]
    dialogues = [row.dialogue_id for row in labelled]
    return {
        "accuracy": sum(correct) / len(correct) if correct else None,
        "interval": list(accuracy_interval(correct, dialogues)) if correct else None,
        "labelled": len(labelled),
        "correct": sum(correct),
    }


def _from_format_1(lines: list[Any], metrics: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """It gave a tie to the first option, and did not always say whether scores are logits."""
    config = metrics["config"]
    learned = config["system"] in ("decoder", "sar", "gar", "comatch", "gbdtpp")
    added = {
        "format_version": 2,
        "ties": sum(len(leaders(line["scores"])) > 1 for line in lines),
        "logits": metrics.get("logits", learned or config.get("mode") == "mean"),
    }
    lines = [line | {"tie_order": list(range(len(line["scores"])))} for line in lines]
    return lines, metrics | added


def claim_output(output: files.PathLike) -> epath.Path:
    """Call before the scoring: it refuses a folder that `Predictions.write` would refuse."""
    folder = files.as_path(output)
    names = _TRAINED, _ROWS, _METRICS
    if not (folder / outputs.MANIFEST).exists():  # A copy may have none, or an older release's.
        with contextlib.suppress(UserError, OSError):
            Predictions.read(folder)
            known = {*Prediction.__slots__, "probabilities"}
            if all(line.keys() <= known for line in files.read_json_lines(folder / _ROWS)):
                hashes = {
                    name: files.sha256(folder / name) for name in names if (folder / name).exists()
                }
                outputs.adopt(folder, _KIND, hashes)
    return outputs.reserve(folder, _KIND, names)


class Journal:
    """The batches that a scoring has finished, so that it can go on after a kill."""

    def __init__(self, path: epath.Path):
        self.path, self._saved_at = path, time.monotonic()
        self.passes: dict[str, list[Any]] = {}  # The batches of each pass over some questions.
        with contextlib.suppress(UserError, OSError):  # With none, the scoring starts anew.
            self.passes = files.read_json(path)

    def save_if_due(self) -> bool:
        if is_due := time.monotonic() - self._saved_at >= SAVE_SECONDS:
            try:
                files.write_json(self.path, self.passes)
            except UserError as error:
                warn(f"The scoring goes on, but could not resume from here. {error}")
            self._saved_at = time.monotonic()
        return is_due

    def discard(self) -> None:
        if self.path.exists():
            self.path.unlink(missing_ok=True)
