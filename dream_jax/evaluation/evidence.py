"""Why this answer: what each turn adds to the chosen option's lead, found by leaving it out."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

from dream_jax.data.option_order import columns_for
from dream_jax.data.types import Answer, Dialogue, Question
from dream_jax.errors import UserError

MAX_TURNS = 500  # The work grows with the square of a dialogue's length.


def variants(questions: Sequence[Question]) -> list[Question]:
    """Each question, once without each turn. A dialogue's questions share each variant of it."""

    @functools.cache
    def shortened(dialogue: Dialogue) -> list[Dialogue]:
        turns = dialogue.turns
        if len(turns) > MAX_TURNS:
            raise UserError(
                f"Dialogue {dialogue.id} has {len(turns):,} turns, and up to {MAX_TURNS} can be "
                "explained. Split it up."
            )
        return [Dialogue(dialogue.id, turns[:n] + turns[n + 1 :]) for n in range(len(turns))]

    columns, copies = columns_for("turns", questions), []
    for question in questions:
        for n, dialogue in enumerate(shortened(question.dialogue)):
            cut = {k: [*v[:n], *v[n + 1 :]] for k, v in question.extra.items() if k in columns}
            extra = {**question.extra, **cut}
            copies.append(dataclasses.replace(question, dialogue=dialogue, extra=extra))
    return copies


def explained(
    answer: Callable[[Sequence[Question]], list[Answer]], questions: Sequence[Question]
) -> list[Answer]:
    """The answers, each with its `evidence`."""
    found, without = [], iter(answer(variants(questions)))
    for question, whole in zip(questions, answer(questions), strict=True):
        each = itertools.islice(without, len(question.dialogue.turns))
        effects = (_lead(whole, whole.prediction) - _lead(x, whole.prediction) for x in each)
        found.append(dataclasses.replace(whole, evidence=tuple(effects)))
    return found


def _lead(answer: Answer, chosen: int) -> float:
    return answer.scores[chosen] - max(x for n, x in enumerate(answer.scores) if n != chosen)
