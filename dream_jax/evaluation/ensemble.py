"""Combines the predictions of several systems."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dream_jax.data.types import choose
from dream_jax.errors import UserError
from dream_jax.evaluation.calibration import log_softmax
from dream_jax.evaluation.comparison import set_name
from dream_jax.evaluation.predictions import Predictions, merged


def ensemble(members: Sequence[Predictions], mode: Literal["vote", "mean"]) -> Predictions:
    """Under `mean`, an option scores the log of its mean probability.

    Under `vote` it scores its votes plus half that probability, which settles a tie. A member
    without probabilities only votes, and a blank answer does neither.
    """
    if len({member.metrics["data_hash"] for member in members}) > 1:
        sets = "; ".join(f"{member.name} on {set_name(member)}" for member in members)
        raise UserError(f"These were scored on different data: {sets}. Evaluate all on the same.")
    if mode == "mean" and (rules := [x.name for x in members if not x.has_probabilities]):
        raise UserError(
            f"The scores of {', '.join(rules)} stand for no probabilities, which a mean needs. "
            "Leave that out, or use --mode=vote. A rule gains them with train, then calibrate."
        )
    is_known = all(member.metrics.get("trained_on") is not None for member in members)
    combined = []
    for rows in zip(*(member.rows for member in members), strict=True):
        given = [(x, row) for x, row in zip(members, rows, strict=True) if not row.blank]
        scores = np.zeros(len(rows[0].scores))
        scaled = [
            (row.scores, x.metrics.get("temperature", 1)) for x, row in given if x.has_probabilities
        ]
        if scaled:
            logs = log_softmax([np.divide(*each) for each in scaled])
            scores = np.logaddexp.reduce(logs) - np.log(len(scaled))
        if mode == "vote" and given:
            votes = np.bincount([row.prediction for _, row in given], minlength=len(scores))
            scores = votes + (np.exp(scores) / 2 if scaled else scores)
        # Rows that format 1 wrote have the options' own order, which is the least of all.
        order = max(tuple(row.tie_order) for row in rows)
        combined.append(
            dataclasses.replace(
                rows[0],
                scores=scores.tolist(),
                prediction=choose(scores.tolist(), order) if given else None,
                truncated=any(row.truncated for row in rows),
                tie_order=order,
                seen=any(row.seen for row in rows) if is_known else None,
                copied=any(row.copied for row in rows) or (False if is_known else None),
                evidence=None,
            )
        )
    about = {key: members[0].metrics[key] for key in ("data_hash", "data", "split")}
    about |= {"name": "ensemble", "logits": mode == "mean"}
    if any(member.metrics.get("unfinished") for member in members):
        about["unfinished"] = True
    about |= {
        "config": {"system": "ensemble", "mode": mode},
        "members": [x.metrics for x in members],
    }
    return Predictions.from_rows(combined, about, merged([x.trained for x in members]))
