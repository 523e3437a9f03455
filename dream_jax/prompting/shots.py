"""Shots: answered questions from a training split, which the model reads before each dialogue."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from dream_jax.data import overlap, sources
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError
from dream_jax.prompting.prompts import Settings


def drawn_shots(config: Settings, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """The shots as JSON. Those stored for the same settings stand, and need no data."""
    count, source = config.model.shots, config.model.shots_from
    settings = {"shots": count, "shots_from": source, "seed": config.train.seed}
    if not count:
        return None
    if stored and stored["settings"] == settings:
        return stored
    if not source:
        raise UserError(
            "config.model.shots needs data with a training split to draw from. Name that data in "
            "config.model.shots_from."
        )
    questions = sources.load_questions(source, "train")
    # One for each dialogue, and in an order that the count does not change.
    drawn: dict[Dialogue, Question] = {}
    for n in np.random.default_rng(config.train.seed).permutation(len(questions)):
        if questions[n].label is not None:
            drawn.setdefault(questions[n].dialogue, questions[n])
    unseen = overlap.without_recurring(list(drawn.values()), sources.held_out(source))
    if len(unseen) < count:
        raise UserError(
            f"{source} has {len(unseen)} training dialogues with an answered question that do not "
            f"recur in dev or test, and each shot needs its own. Lower config.model.shots from "
            f"{count}."
        )
    shots = [dataclasses.asdict(dataclasses.replace(each, extra={})) for each in unseen[:count]]
    return {"settings": settings, "questions": shots}


def refuse_repeats(shots: Sequence[Question], questions: Sequence[Question]) -> None:
    """By content, so that no other name for the shots' file, and no copy of it, gets past."""

    def content(question: Question) -> object:
        # Shots that were read with `hide_dialogue` have no turns to compare.
        return question.text, frozenset(question.options), has_turns and question.dialogue.turns

    has_turns = any(shot.dialogue.turns for shot in shots)
    shown = set(map(content, shots))
    if shown and (count := sum(content(each) in shown for each in questions)):
        raise UserError(
            f"{count} of these {len(questions):,} questions are also shots, so the model would "
            "read their answers. Name other data to draw shots from in --config.model.shots_from."
        )
