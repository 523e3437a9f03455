"""The paper's ways of grouping questions."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, utils

from dream_jax.data.types import Annotations, Question

CONFUSING_DEFINITION = (
    "A wrong option has a higher fuzzy score against the dialogue than the right one. The score is "
    "RapidFuzz's partial_ratio, in lower case and without punctuation; the paper does not name "
    "its own."
)


def type_names(letters: str) -> list[str]:
    """The rows of the paper's Tables 6 and 11 that one annotator's label counts in."""
    reasoning = {"s": "Summary", "l": "Logic", "a": "Arithmetic", "c": "Commonsense"}
    names = [name for letter, name in reasoning.items() if letter in letters]
    scope = "Multiple sentences" if {"s", "l"} & set(letters) else "Single sentence"
    return ["Reasoning" if names else "Matching", *names, scope]


def labels(questions: Sequence[Question], annotations: Annotations) -> list[tuple[int, str]]:
    """Every annotator's label of one of these questions, with the question's place."""
    return [
        (n, annotator[key])
        for annotator in annotations
        for n, question in enumerate(questions)
        if (key := (question.dialogue.id, question.index)) in annotator
    ]


def kappa(first: dict[tuple[str, int], str], second: dict[tuple[str, int], str]) -> float | None:
    """Cohen's, over whole sets of letters, on the questions that both annotators labelled."""
    pairs = np.array([(first[key], second[key]) for key in first if key in second]).reshape(-1, 2)
    if len(np.unique(pairs)) < 2:
        return None
    chance = sum((pairs == label).mean(0).prod() for label in np.unique(pairs))
    return float(((pairs[:, 0] == pairs[:, 1]).mean() - chance) / (1 - chance))


def has_confusing_distractor(question: Question) -> bool:
    dialogue = utils.default_process(" ".join(map(str, question.dialogue.turns)))
    scores = [
        fuzz.partial_ratio(utils.default_process(each), dialogue) for each in question.options
    ]
    return question.label is not None and max(scores) > scores[question.label]
