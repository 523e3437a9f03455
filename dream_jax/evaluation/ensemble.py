"""Combines the predictions of several systems."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dream_jax.data.types import choose
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions


def ensemble(members: Sequence[Predictions], mode: Literal["vote", "mean"]) -> Predictions:
    """Under `mean`, an option scores the log of its mean probability.

    Under `vote` it scores its votes plus half that probability, which settles a tie. A member
    without probabilities only votes.
    """
    if len({member.metrics["data_hash"] for member in members}) > 1:
        source = "{name} on {count} questions of {data}, hash {data_hash:.8}".format_map
        raise UserError(
            f"These were scored on different data: {'; '.join(source(m.metrics) for m in members)}."
            " Evaluate all on the same questions."
        )
    scaled = [member for member in members if member.has_probabilities]
    if mode == "mean" and len(scaled) < len(members):
        names = ", ".join(member.name for member in members if not member.has_probabilities)
        raise UserError(
            f"The scores of {names} stand for no probabilities, which a mean needs. Leave that "
            "out, or use --mode=vote. A rule-based system gains them with train, then calibrate."
        )
    combined = []
    for n, rows in enumerate(zip(*(member.rows for member in members), strict=True)):
        scores = np.zeros(len(rows[0].scores))
        if scaled:
            logits = [np.divide(m.rows[n].scores, m.metrics.get("temperature", 1)) for m in scaled]
            logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
            scores = np.logaddexp.reduce(logs) - np.log(len(scaled))
        if mode == "vote":
            votes = np.bincount([row.prediction for row in rows], minlength=len(scores))
            scores = votes + (np.exp(scores) / 2 if scaled else scores)
        # Rows that format 1 wrote have the options' own order, which is the least of all.
        order = max(tuple(row.tie_order) for row in rows)
        combined.append(
            dataclasses.replace(
                rows[0],
                scores=scores.tolist(),
                prediction=choose(scores.tolist(), order),
                truncated=any(row.truncated for row in rows),
                tie_order=order,
                evidence=None,
            )
        )
    provenance = {key: members[0].metrics[key] for key in ("data_hash", "data", "split")}
    provenance |= {"name": "ensemble", "logits": mode == "mean"}
    if any(member.metrics.get("unfinished") for member in members):
        provenance["unfinished"] = True
    provenance["config"] = {"system": "ensemble", "mode": mode}
    return Predictions.from_rows(combined, provenance | {"members": [m.metrics for m in members]})
