"""The answers of `predict` with their questions, as a CSV file for a person to read."""

from collections.abc import Sequence

from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.text_tables import spreadsheet
from dream_jax.storage import files, outputs

_COLUMNS = ("dialogue", "number", "question", "chosen", "probability", "right answer", "note")


def claim_table(path: files.PathLike) -> None:
    """A table to which someone has added a column is theirs, and is not replaced."""
    if not str(path).lower().endswith(".csv"):
        raise UserError(f"The table is a CSV file. Give {path} a name that ends in .csv.")
    outputs.claim(path, rf"\A{spreadsheet([_COLUMNS])}")


def confidences(result: Predictions) -> list[float | None]:
    """Each chosen option's probability. A rule-based system has none until it is calibrated."""
    known = result.has_logits or "temperature" in result.metrics
    return [result.probabilities(row)[row.prediction] if known else None for row in result.rows]


def write_table(path: files.PathLike, questions: Sequence[Question], result: Predictions) -> None:
    rows = (
        (
            question.dialogue.id,
            question.index + 1,
            question.text,
            question.options[row.prediction],
            "" if probability is None else round(probability, 4),
            "" if row.label is None else question.options[row.label],
            "from part of the dialogue" if row.truncated else "",
        )
        for question, row, probability in zip(
            questions, result.rows, confidences(result), strict=True
        )
    )
    with files.replacing(files.as_path(path)) as scratch:
        scratch.write_bytes(spreadsheet([_COLUMNS, *rows]).encode())
