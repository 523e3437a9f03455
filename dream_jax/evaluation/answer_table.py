"""Answers with their questions, for a person to read: as text, and as CSV files to annotate."""

from collections.abc import Sequence
from typing import Any

from dream_jax.data.types import Question, data_hash, leaders
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Prediction, Predictions, refuse_leak
from dream_jax.evaluation.tables import spreadsheet
from dream_jax.storage import files, outputs

_COLUMNS = ("dialogue", "number", "question", "chosen", "probability", "right answer", "note")
_EVIDENCE = ("deciding turn", "each turn's evidence")

Rows = list[Sequence[Any]]


def answer_table(questions: Sequence[Question], result: Predictions) -> Rows:
    table: Rows = [_COLUMNS + _EVIDENCE if any(row.evidence for row in result.rows) else _COLUMNS]
    for question, row in zip(questions, result.rows, strict=True):
        each = "; ".join(f"turn {n}: {x:z.3g}" for n, x in enumerate(row.evidence or [], 1))
        evidence = [_deciding_turn(question, row), each] if row.evidence else []
        table.append([*_cells(question, row, result), *evidence])
    return table


def doubts(result: Predictions) -> list[int]:
    """The places of the questions that it answers against the label, least likely label first."""
    likelihoods = {
        n: result.probabilities(row)[row.label]
        for n, row in enumerate(result.rows)
        if row.label is not None and row.prediction not in (row.label, None)
    }
    return sorted(likelihoods, key=likelihoods.__getitem__)


def doubt_table(questions: Sequence[Question], result: Predictions) -> Rows:
    if data_hash(questions) != result.metrics["data_hash"]:
        raise UserError("These are not the questions that were scored. Name those with --data.")
    if not result.metrics["labelled"]:
        raise UserError("These questions have no labels to doubt.")
    refuse_leak(result, "Looking for wrong labels")
    table: Rows = [(*_COLUMNS[:-1], "its probability", "turns", "note")]
    for question, row in ((questions[n], result.rows[n]) for n in doubts(result)):
        *cells, note = _cells(question, row, result)
        likelihood = round(result.probabilities(row)[row.label or 0], 6)
        table.append((*cells, likelihood, "\n".join(map(str, question.dialogue.turns)), note))
    return table


def described(question: Question, row: Prediction, result: Predictions) -> str:
    """An answer as `predict` prints it."""
    _, _, text, chosen, probability, _, remarks = _cells(question, row, result)
    notes = "".join(f" ({x})" for x in (probability and f"{probability:.0%}", remarks) if x)
    evidence = f"\n     {_deciding_turn(question, row)}" if row.evidence else ""
    return f"{question}: {text}\n  -> {chosen}{notes}{evidence}"


def _deciding_turn(question: Question, row: Prediction) -> str:
    evidence = list(row.evidence or [])
    if len(leaders(row.scores)) > 1 or max(evidence) <= 0:
        return "No turn decided it."
    n = evidence.index(max(evidence))
    return f"Turn {n + 1} adds {evidence[n]:.2g} to its lead. {question.dialogue.turns[n]}"


def _cells(question: Question, row: Prediction, result: Predictions) -> Sequence[Any]:
    remarks = {
        "a tie": len(leaders(row.scores)) > 1,
        "from part of the dialogue": row.truncated,
        "from an unfinished run": result.metrics.get("unfinished"),
    }
    return (
        question.dialogue.id,
        question.index + 1,
        question.text,
        question.options[row.prediction or 0],
        round(max(result.probabilities(row)), 4) if result.has_probabilities else "",
        "" if row.label is None else question.options[row.label],
        "; ".join(remark for remark, applies in remarks.items() if applies),
    )


def claim_table(path: files.PathLike) -> None:
    if files.as_path(path).suffix.lower() != ".csv":
        raise UserError(f"The table is a CSV file. Give {path} a name that ends in .csv.")
    outputs.reserve_file(path, "table")


def write_table(path: files.PathLike, table: Rows) -> None:
    claim_table(path)
    outputs.write_file(path, "table", spreadsheet(table))
