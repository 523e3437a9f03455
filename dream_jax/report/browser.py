"""What the page's question browser shows of each question."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dream_jax.data.types import Question
from dream_jax.evaluation.comparison import FLAGS, flagged
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.tables import NOT_TAKEN_AS_TEXT
from dream_jax.lexical import scorer
from dream_jax.report.analysis import Groups
from dream_jax.report.lineup import Lineup


def matched_windows(questions: Sequence[Question]) -> list[list[list[tuple[bool, str]]]]:
    """For each option, the words that gave its sliding-window score, in runs that match or not."""
    problems = scorer.views(questions, focused=False).problems
    found = scorer.match(problems)

    def window(n: int, option: int) -> list[tuple[bool, str]]:
        passage, question, options = problems[n]
        size = int(found.window_size[n, option])
        start = max(0, min(int(found.window_start[n, option]), len(passage) - size))
        wanted = {*question, *options[option]}
        runs = itertools.groupby(passage[start : start + size], key=wanted.__contains__)
        return [(matches, " ".join(run)) for matches, run in runs] if found.sw[n, option] else []

    return [[window(n, c) for c in range(len(each.options))] for n, each in enumerate(problems)]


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
    return {
        "name": name,
        "system": system,
        "probabilities": learned,
        "values": values,
        "chosen": chosen,
        "evidence": evidence,
        **{flag: flagged(runs, flag) for flag in FLAGS},
    }


def browser_data(lineup: Lineup, questions: Sequence[Question], groups: Groups) -> dict[str, Any]:
    dialogues = {d: n for n, d in enumerate(dict.fromkeys(each.dialogue for each in questions))}
    systems = []
    for n, (name, runs) in enumerate(lineup.systems.items()):
        seeds = [
            _answers(f"{name}, seed {run.metrics['config']['train.seed']}", n, [run])
            for run in runs
            if len(runs) > 1
        ]
        systems.append(_answers(name, n, runs) | {"seeds": seeds})
    return {
        "answers": systems,
        "members": groups,
        "notTakenAsText": NOT_TAKEN_AS_TEXT.pattern,
        "dialogues": [
            {"id": each.id, "turns": [(turn.speaker, turn.text) for turn in each.turns]}
            for each in dialogues
        ],
        "questions": [
            {
                "dialogue": dialogues[question.dialogue],
                "index": question.index,
                "text": question.text,
                "options": question.options,
                "label": question.label,
                "target": question.target,
                "windows": windows,
            }
            for question, windows in zip(questions, matched_windows(questions), strict=True)
        ],
    }
