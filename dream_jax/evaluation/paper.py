"""What Sun et al. (2019) published, in percent, and their ways of grouping questions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import fuzz, utils

from dream_jax.data.types import Annotations, Question

# The `data_hash` of each of DREAM's splits.
DREAM_SPLITS = {
    "883db698cc979e88bccb76fc238566756d3b55c26e15a7510a5c385f14840de6": "train",
    "e76321f001baeffc03780833616e202ddf435d9687597a37b92537ce579fac42": "dev",
    "7275365c5bc9ca542cf60d01bac8989e12f52b48cdcefc55a356090357fef89d": "test",
}


class Published(NamedTuple):
    title: str
    dev: float
    test: float


TABLE_8 = {
    "random": Published("Random", 32.8, 33.4),
    "wm": Published("Word matching", 41.7, 42.0),
    "sw": Published("SW", 42.6, 42.5),
    "dsw": Published("DSW", 44.4, 44.6),
    "sar": Published("Stanford Attentive Reader", 40.2, 39.8),
    "gar": Published("Gated-Attention Reader", 40.5, 41.3),
    "comatch": Published("Co-Matching", 45.6, 45.5),
    "ftlm": Published("FTLM", 55.9, 55.5),
    "dswpp": Published("DSW++", 51.4, 50.1),
    "gbdtpp": Published("GBDT++", 53.3, 52.8),
    "ftlmpp": Published("FTLM++", 57.6, 57.4),
    "3-ftlmpp": Published("3 FTLM++", 58.1, 58.2),
    "gbdtpp-3-ftlmpp": Published("GBDT++ and 3 FTLM++", 59.6, 59.5),
    "human": Published("Human", 93.9, 95.5),
}


class Ablation(NamedTuple):
    system: str
    without: str
    overrides: dict[str, Any]
    dev: float | None


def _off(*groups: str) -> dict[str, Any]:
    return {f"features.{group}": False for group in groups}


TABLE_9 = [
    Ablation("dswpp", "dialogue structure", _off("speakers"), 50.0),
    Ablation("dswpp", "vectors", _off("vectors"), 46.7),
    Ablation("gbdtpp", "bag of words", _off("bag_of_words"), 51.6),
    Ablation("gbdtpp", "rule features", _off("rules"), 51.2),
    Ablation("gbdtpp", "matching position", _off("position"), 53.0),
    Ablation("gbdtpp", "dialogue structure", _off("speakers"), 51.9),
    Ablation("gbdtpp", "PMI", _off("pmi"), 51.4),
    Ablation("gbdtpp", "relations", _off("relations"), 52.7),
    Ablation("gbdtpp", "vectors", _off("vectors"), 52.7),
    Ablation("gbdtpp", "any knowledge", _off("pmi", "relations", "vectors"), 47.1),
    Ablation("gbdtpp", "the dialogue", {"hide_dialogue": True}, None),  # Not in the paper.
    # With no speakers at all, more questions would share a tree, and so the batches would differ.
    Ablation("ftlmpp", "the speaker embedding", {"model.speaker_method": "trees_only"}, 55.9),
    Ablation("ftlmpp", "pretraining", {"model.pretrained": False}, 36.2),
]

TYPES_AND_SCOPES = (
    *("Matching", "Reasoning", "Summary", "Logic", "Arithmetic", "Commonsense"),
    *("Single sentence", "Multiple sentences"),
)
# Accuracy on dev for each of those.
TABLE_11 = {
    "FTLM++": (57.0, 56.8, 73.6, 55.0, 30.2, 53.4, 56.5, 56.9),
    "GBDT++": (68.1, 49.4, 47.1, 49.7, 24.5, 41.7, 63.3, 49.5),
}


def _table_6(*shares: float, kappa: float) -> dict[str, float]:
    rows = zip(TYPES_AND_SCOPES, shares, strict=True)
    return {f"{name} (%)": share for name, share in rows} | {"Cohen's kappa": kappa}


# Tables 5 and 6, and then 2 and 4, under the names that `stats` gives their rows.
BY_SPLIT: dict[str, dict[str, float]] = {
    "train": {"Dialogues": 3869, "Questions": 6116},
    "dev": {"Dialogues": 1288, "Questions": 2040, "Confusing distractor (%)": 54.5}
    | _table_6(13.0, 87.0, 8.4, 74.5, 5.1, 31.5, 17.1, 82.9, kappa=0.67),
    "test": {"Dialogues": 1287, "Questions": 2041}
    | _table_6(10.3, 89.7, 15.9, 70.4, 3.6, 35.9, 13.7, 86.3, kappa=0.68),
}
OVERALL = {
    "Turns": 30_183,
    "Vocabulary": 13_037,
    "Tokens per answer, mean": 5.3,
    "Extractive answers (%)": 16.3,
}
for name, (mean, most) in {
    "Options per question": (3, 3),
    "Questions per dialogue": (1.6, 10),
    "Speakers per dialogue": (2.0, 7),
    "Turns per dialogue": (4.7, 48),
    "Tokens per option": (5.3, 21),
    "Tokens per question": (8.6, 24),
    "Tokens per dialogue": (85.9, 1290),
}.items():
    OVERALL |= {f"{name}, mean": mean, f"{name}, most": most}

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
    scores = [fuzz.partial_ratio(utils.default_process(x), dialogue) for x in question.options]
    return question.label is not None and max(scores) > scores[question.label]
