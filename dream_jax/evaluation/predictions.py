"""The predictions folder: predictions.jsonl and metrics.json. docs/files.md has their fields."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from etils import epath

from dream_jax.data.option_order import order_metrics
from dream_jax.data.types import Answer, Question, data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.statistics import accuracy_interval
from dream_jax.evaluation.text_tables import markdown_table
from dream_jax.storage import files, outputs
from dream_jax.version import VERSION

FORMAT_VERSION = 1
# The learned systems of releases whose metrics.json had no `logits`.
_LOGITS_UNSTATED = ("decoder", "sar", "gar", "comatch", "gbdtpp")


@dataclass(frozen=True, slots=True)
class Prediction:
    dialogue_id: str
    question_index: int
    scores: Sequence[float]
    prediction: int
    label: int | None
    truncated: bool


@dataclass(frozen=True)
class Predictions:
    rows: list[Prediction]
    metrics: dict[str, Any]

    @classmethod
    def from_rows(cls, rows: list[Prediction], provenance: dict[str, Any]) -> "Predictions":
        """Accuracy is over the questions that have an answer."""
        labelled = [row for row in rows if row.label is not None]
        correct = [row.prediction == row.label for row in labelled]
        dialogues = [row.dialogue_id for row in labelled]
        metrics = {
            "format_version": FORMAT_VERSION,
            "accuracy": sum(correct) / len(correct) if correct else None,
            "interval": list(accuracy_interval(correct, dialogues)) if correct else None,
            "count": len(rows),
            "labelled": len(labelled),
            "correct": sum(correct),
            "truncated": sum(row.truncated for row in rows),
            "version": VERSION,
        }
        return cls(rows, metrics | provenance)

    @classmethod
    def from_answers(
        cls, questions: Sequence[Question], answers: Sequence[Answer], provenance: dict[str, Any]
    ) -> "Predictions":
        rows = [
            Prediction(q.dialogue.id, q.index, a.scores, a.prediction, q.label, a.truncated)
            for q, a in zip(questions, answers, strict=True)
        ]
        about = {"data_hash": data_hash(questions)} | order_metrics(answers)
        return cls.from_rows(rows, about | provenance)

    @property
    def name(self) -> str:
        return self.metrics["name"]

    @property
    def has_logits(self) -> bool:
        """Whether a softmax over a question's scores gives probabilities."""
        return self.metrics.get("logits", self.metrics["config"]["system"] in _LOGITS_UNSTATED)

    def probabilities(self, row: Prediction) -> list[float]:
        """The softmax of a row's scores, over the temperature if `calibrate` has fitted one."""
        scaled = np.divide(row.scores, self.metrics.get("temperature", 1))
        return np.exp(scaled - np.logaddexp.reduce(scaled)).tolist()

    def _line(self, row: Prediction) -> str:
        line = {name: getattr(row, name) for name in row.__slots__}
        if "temperature" in self.metrics:
            line["probabilities"] = self.probabilities(row)
        return json.dumps(line) + "\n"

    def write(self, output: files.PathLike) -> None:
        folder = claim_output(output)
        # metrics.json goes first and comes back last, so it never describes other predictions.
        (folder / "metrics.json").unlink(missing_ok=True)
        files.write_text(folder / "predictions.jsonl", "".join(map(self._line, self.rows)))
        files.write_json(folder / "metrics.json", self.metrics)

    @classmethod
    def read(cls, output: files.PathLike) -> "Predictions":
        """Also reads predictions.jsonl.gz."""
        folder = files.as_path(output)
        if not (folder / "metrics.json").exists():
            raise UserError(f"{folder} has no metrics.json. Name the --output of an evaluation.")
        metrics = files.read_json(folder / "metrics.json")
        files.check_format(metrics, FORMAT_VERSION, folder)
        path, packed = folder / "predictions.jsonl", folder / "predictions.jsonl.gz"
        lines = files.read_json_lines(packed if packed.exists() and not path.exists() else path)
        try:
            rows = [Prediction(*(line[each.name] for each in fields(Prediction))) for line in lines]
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: a line lacks a field ({error}).") from None
        if len(rows) != metrics["count"]:
            raise UserError(f"{path} has {len(rows)} of its {metrics['count']} predictions.")
        return cls(rows, metrics)


def claim_output(output: files.PathLike) -> epath.Path:
    """Call before the scoring: it refuses a folder that `Predictions.write` would refuse."""
    folder = files.as_path(output)
    metrics = outputs.json_opening("format_version", "accuracy", "labelled", "truncated")
    outputs.check_ours(folder / "metrics.json", metrics)
    rows = outputs.json_opening("dialogue_id", "question_index", "scores", "prediction")
    return outputs.claim(folder / "predictions.jsonl", rows).parent


def check_same_data(systems: Sequence[Predictions]) -> None:
    first, *others = systems
    for other in others:
        if other.metrics["data_hash"] != first.metrics["data_hash"]:
            raise UserError(
                f"{first.name} and {other.name} were scored on different data ({_source(first)}, "
                f"against {_source(other)}). Evaluate both on the same questions."
            )


def _source(system: Predictions) -> str:
    return "{count} questions of {data}, hash {data_hash:.8}".format(**system.metrics)


def summary_table(systems: Sequence[Predictions]) -> str:
    rows = [("system", "accuracy", "95% interval", "correct", "questions", "truncated")]
    for system in systems:
        metrics = system.metrics
        scored = ("-", "-", "-")
        if metrics["labelled"]:
            interval = "{:.1%} to {:.1%}".format(*metrics["interval"])
            scored = (
                f"{metrics['accuracy']:.1%}",
                interval,
                "{correct}/{labelled}".format(**metrics),
            )
        step = f" (step {metrics['step']})" if metrics.get("step") else ""
        rows.append((system.name + step, *scored, str(metrics["count"]), str(metrics["truncated"])))
    notes = (
        "\n{name}: {order_dependent} of {count} answers would depend on the order of the options "
        "without rotations.".format_map(system.metrics)
        for system in systems
        if "order_dependent" in system.metrics
    )
    return markdown_table(rows) + "".join(notes)
