"""Combines the predictions of several systems."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import log_softmax, logsumexp

from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions, check_same_data


def ensemble(members: Sequence[Predictions], mode: Literal["vote", "mean"]) -> Predictions:
    """Probabilities are the softmax of a member's scores, over its temperature if it has one.

    Under `vote` an option scores its votes plus its mean probability, which settles ties. Under
    `mean` it scores the log of that probability.
    """
    if len(members) < 2:
        raise UserError("An ensemble needs at least two prediction folders, with commas between.")
    check_same_data(members)
    combined = []
    temperatures = [[member.metrics.get("temperature", 1)] for member in members]
    for rows in zip(*(member.rows for member in members), strict=True):
        logits = np.divide([row.scores for row in rows], temperatures)
        scores = logsumexp(log_softmax(logits, 1), 0) - np.log(len(rows))
        if mode == "vote":
            votes = np.bincount([row.prediction for row in rows], minlength=len(scores))
            scores = votes + np.exp(scores)
        truncated = any(row.truncated for row in rows)
        combined.append(
            dataclasses.replace(
                rows[0],
                scores=scores.tolist(),
                prediction=int(scores.argmax()),
                truncated=truncated,
            )
        )
    provenance = {key: members[0].metrics[key] for key in ("data_hash", "data", "split")}
    provenance |= {"name": "ensemble", "config": {"system": "ensemble", "mode": mode}}
    return Predictions.from_rows(combined, provenance | {"members": [m.metrics for m in members]})
