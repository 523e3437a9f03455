"""What the page's question browser shows of each question."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dream_jax.data.annotations import Annotations
from dream_jax.data.types import Question
from dream_jax.evaluation import question_types
from dream_jax.evaluation.predictions import Predictions
from dream_jax.lexical import scorer
from dream_jax.lexical.views import views


def matched_windows(questions: Sequence[Question]) -> list[list[list[tuple[bool, str]]]]:
    """For each option, the words that gave its sliding-window score, in runs that match or not."""
    problems = views(questions, focused=False).problems
    found = scorer.match(problems)

    def window(n: int, option: int) -> list[tuple[bool, str]]:
        passage, question, options = problems[n]
        size = int(found.window_size[n, option])
        start = max(0, min(int(found.window_start[n, option]), len(passage) - size))
        wanted = {*question, *options[option]}
        runs = itertools.groupby(passage[start : start + size], key=wanted.__contains__)
        return [(matches, " ".join(run)) for matches, run in runs] if found.sw[n, option] else []

    return [[window(n, c) for c in range(len(each.options))] for n, each in enumerate(problems)]


def browser_data(
    systems: Sequence[Predictions], questions: Sequence[Question], annotations: Annotations
) -> dict[str, Any]:
    dialogues = {d: n for n, d in enumerate(dict.fromkeys(each.dialogue for each in questions))}
    types: dict[int, list[str]] = defaultdict(list)
    for n, letters in question_types.labels(questions, annotations):
        types[n] += question_types.type_names(letters)
    windows = matched_windows(questions)
    return {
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
                "types": list(dict.fromkeys(types[n])),
                "windows": windows[n],
                "scores": [[round(x, 2) for x in system.rows[n].scores] for system in systems],
                "chosen": [system.rows[n].prediction for system in systems],
                "truncated": any(system.rows[n].truncated for system in systems),
            }
            for n, question in enumerate(questions)
        ],
    }
