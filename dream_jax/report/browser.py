"""What the page's question browser shows of each question."""

import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from dream_jax.data.types import Question
from dream_jax.evaluation.comparison import FLAGS, flagged
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.tables import NOT_TAKEN_AS_TEXT
from dream_jax.report.lineup import Systems
from dream_jax.storage.experiment import SEED


def _answers(name: str, system: int, runs: Sequence[Predictions]) -> dict[str, Any]:
    """Several seeds show their mean, and choose by a vote."""
    learned = all(run.has_probabilities for run in runs)
    chosen = [row.prediction for row in (ensemble(runs, "vote") if runs[1:] else runs[0]).rows]
    values, evidence = [], {}
    for n, rows in enumerate(zip(*(run.rows for run in runs), strict=True)):
        pairs = zip(runs, rows, strict=True)
        mean = np.mean([run.probabilities(r) if learned else r.scores for run, r in pairs], axis=0)
        values.append([x if math.isfinite(x) else None for x in mean.round(4).tolist()])
        # A seed's evidence is for its own choice.
        if effects := [r.evidence for r in rows if r.evidence and r.prediction == chosen[n]]:
            evidence[n] = np.nan_to_num(np.mean(effects, axis=0).round(3)).tolist()
    about = {"name": name, "system": system, "probabilities": learned}
    flags = {flag: flagged(runs, flag) for flag in FLAGS}
    return about | flags | {"values": values, "chosen": chosen, "evidence": evidence}


def browser_data(systems: Systems, questions: Sequence[Question]) -> dict[str, Any]:
    dialogues = {d: n for n, d in enumerate(dict.fromkeys(each.dialogue for each in questions))}
    answers = []
    for n, (name, runs) in enumerate(systems.items()):
        each = {f"{name}, seed {x.metrics['config'][SEED]}": x for x in runs if len(runs) > 1}
        seeds = [_answers(title, n, [run]) for title, run in each.items()]
        answers.append(_answers(name, n, runs) | {"seeds": seeds})
    fields = "index", "text", "options", "label", "target"
    return {
        "answers": answers,
        "notTakenAsText": NOT_TAKEN_AS_TEXT.pattern,
        "dialogues": [{"id": x.id, "turns": list(map(astuple, x.turns))} for x in dialogues],
        "questions": [
            {key: getattr(x, key) for key in fields} | {"dialogue": dialogues[x.dialogue]}
            for x in questions
        ],
    }
