"""Keeps the order of a question's options from mattering: shuffles to train, rotations to score.

An option that points at others, such as "Both A and B", means what it does only in its place. So
it stays there, as do all the options of a question in which one names another. A list in
`Question.extra` with an entry for each option moves with them.
"""

import dataclasses
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dream_jax.data.types import Answer, Question, choose, tie_order
from dream_jax.errors import UserError

_WORDS_OF_A_POINTER = (
    "both|either|neither|all|none|any|not|only|and|or|nor|but|except|of|the|these|those|them|two"
    "|three|four|above|are|is|options?|choices?|answers?|statements?|correct|true|false|right"
    "|wrong|incorrect|same|as|[和与或及都均对错正确不是]"
)
_MARK = r"[a-h]|[1-8]|first|second|third|last|former|latter"
_TOKEN = re.compile(r"[a-z\d°]+|\w")
_POINTER_TOKEN = re.compile(f"{_WORDS_OF_A_POINTER}|({_MARK})")
_CALLS_THEM_OPTIONS = re.compile(
    r"\b(?:options?|choices?|answers?) \(?(?:[b-h1-8]\b|a\b(?! (?!and|or|only|is)\w))"
)
_AT_THE_REST = re.compile(
    r"\b(?:all|none|both|neither|either|any|each|one|two)\b(?: \w+){0,4} (?:above|below"
    r"|(?:the )?(?:previous|preceding|foregoing|following|other) (?:options|choices|answers))"
    r"(?:[ -]\w+){0,3}\W*$|^(?:all|none|both|neither) of these\b|以上|上述"
)


def shuffled(questions: Sequence[Question], rng: np.random.Generator) -> list[Question]:
    columns = columns_for("options", questions)
    return [_reordered(q, rng.permutation(_movable(q)).tolist(), columns) for q in questions]


def rotations(questions: Sequence[Question]) -> list[Question]:
    """A copy of each question for each option that can come first. They share their dialogue.

    They start from the sorted options, so that a system sees nothing of the order in the file.
    """
    copies, columns = [], columns_for("options", questions)
    for question in questions:
        order = sorted(_movable(question), key=question.options.__getitem__)
        for n in range(len(order) or 1):
            copies.append(_reordered(question, order[n:] + order[:n], columns))
    return copies


def averaged(questions: Sequence[Question], answers: Sequence[Answer]) -> list[Answer]:
    """One answer for each question, from the answers to its `rotations`."""
    pairs = zip(rotations(questions), answers, strict=True)
    return [_mean(q, list(itertools.islice(pairs, len(_movable(q)) or 1))) for q in questions]


def columns_for(wanted: str, questions: Sequence[Question]) -> set[str]:
    """The extra columns whose lists all have an entry for each of the "options", or "turns"."""
    fits: dict[str, set[str]] = defaultdict(lambda: {"options", "turns"})
    for question in questions:
        counts = {"options": len(question.options), "turns": len(question.dialogue.turns)}
        for name, value in question.extra.items():
            is_list = value.ndim if isinstance(value, np.ndarray) else type(value) in (list, tuple)
            fits[name] &= {kind for kind, n in counts.items() if is_list and len(value) == n}
    if unclear := [name for name, kinds in fits.items() if len(kinds) > 1]:
        raise UserError(
            f"The lists in the column '{unclear[0]}' have as many entries as there are options, "
            "and turns too, so it is not clear which they follow. Add a question that has more of "
            "one than of the other, or give each as a mapping by the option's or the turn's text."
        )
    return {name for name, kinds in fits.items() if wanted in kinds}


def _movable(question: Question) -> list[int]:
    """The places whose options can be exchanged while every option keeps its meaning."""
    options = [option.lower() for option in question.options]
    if any(map(_names_options, options)):
        return []
    # "All of the above" needs the same options above it, in any order.
    first = next((n for n, each in enumerate(options) if _AT_THE_REST.search(each)), None)
    return list(range(len(options) if first is None else first))


def _names_options(option: str) -> bool:
    """True of "A and C", "both (a) and (b)" and "Option 2 only", but not of "A", or "1 or 2"."""
    if _CALLS_THEM_OPTIONS.search(option):
        return True
    tokens = [_POINTER_TOKEN.fullmatch(each) for each in _TOKEN.findall(option)]
    if len(tokens) < 2 or not all(tokens):
        return False
    marks = [each[1] for each in tokens if each and each[1]]
    return any(not mark.isdecimal() for mark in marks) or (
        bool(marks) and option.startswith(("both", "neither", "either"))
    )


def _reordered(question: Question, moved: list[int], columns: set[str]) -> Question:
    """`moved` is a new order for the first few options, which the lists in `columns` follow."""
    order = [*moved, *range(len(moved), len(question.options))]
    options = tuple(question.options[n] for n in order)
    label = None if question.label is None else order.index(question.label)
    extra = {k: [v[n] for n in order] if k in columns else v for k, v in question.extra.items()}
    taught = question.taught and tuple(question.taught[n] for n in order)
    return dataclasses.replace(question, options=options, label=label, extra=extra, taught=taught)


def _mean(question: Question, copies: Sequence[tuple[Question, Answer]]) -> Answer:
    by_text = defaultdict(list)  # So options with one text get one score.
    for copy, answer in copies:
        for option, score in zip(copy.options, answer.scores, strict=True):
            by_text[option].append(score)
    chosen = {copy.options[choose(answer.scores, tie_order(copy))] for copy, answer in copies}
    return Answer(
        tuple(statistics.fmean(by_text[option]) for option in question.options),
        truncated=any(answer.truncated for _, answer in copies),
        tie_order=tie_order(question),
        order_dependent=len(chosen) > 1,
    )
