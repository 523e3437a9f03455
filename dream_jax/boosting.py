"""GBDT++: six groups of features, with one example for each option, and LightGBM's trees."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from dream_jax.config import Config, FeatureConfig
from dream_jax.data.types import Answer, Question
from dream_jax.data.words import words
from dream_jax.errors import UserError
from dream_jax.knowledge.counts import ConceptNet, Corpus
from dream_jax.knowledge.resources import Knowledge
from dream_jax.knowledge.vectors import Vectors
from dream_jax.lexical import scorer

_MIN_WORD_COUNT = 3


def fit(config: Config, knowledge: Knowledge, questions: Sequence[Question]) -> dict[str, Any]:
    """What `Boosted` needs, as JSON, and each feature group's share of the gain."""
    counts = Counter(word for q in questions for option in q.options for word in set(words(option)))
    vocabulary = sorted(word for word, count in counts.items() if count >= _MIN_WORD_COUNT)
    groups = Features(config.features, knowledge, vocabulary)(questions)
    labels = [n == question.label for question in questions for n in range(len(question.options))]
    settings = {
        "objective": "binary",
        "num_leaves": config.boosting.leaves,
        "learning_rate": config.boosting.learning_rate,
        "extra_trees": config.boosting.random_thresholds,
        "feature_fraction": 0.5,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "seed": config.train.seed,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": 1,  # DREAM takes seconds, and more threads stall on a busy machine.
        "verbosity": -1,
    }
    data = lightgbm.Dataset(_matrix(groups), np.array(labels))
    booster = lightgbm.train(settings, data, config.boosting.rounds)
    gain = booster.feature_importance("gain")
    parts = np.split(gain, np.cumsum([group.shape[1] for group in groups.values()])[:-1])
    shares = [float(part.sum() / (gain.sum() or 1)) for part in parts]
    importance = dict(zip(groups, shares, strict=True))
    return {"trees": booster.model_to_string(), "vocabulary": vocabulary, "importance": importance}


class Boosted:
    def __init__(self, config: Config, knowledge: Knowledge, fitted: dict[str, Any]):
        self._features = Features(config.features, knowledge, fitted["vocabulary"])
        self._booster = lightgbm.Booster(model_str=fitted["trees"])

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        matrix = _matrix(self._features(questions))
        logits = np.asarray(self._booster.predict(matrix, raw_score=True))
        ends = np.cumsum([len(question.options) for question in questions])
        return [Answer(tuple(scores.tolist())) for scores in np.split(logits, ends[:-1])]


def _matrix(groups: dict[str, sparse.csr_array]) -> sparse.csr_matrix:
    if not groups:
        raise UserError("GBDT++ has no features left. Switch on one of config.features.")
    return sparse.csr_matrix(sparse.hstack(list(groups.values())))


def _sw_and_d(problems: list[scorer.Problem]) -> np.ndarray:
    found = scorer.match(problems)
    return np.stack([found.sw, found.d], axis=-1)


class Features:
    def __init__(self, config: FeatureConfig, knowledge: Knowledge, vocabulary: Sequence[str]):
        self.config = config
        self.columns = {word: n for n, word in enumerate(vocabulary)}
        # Each gives, for each problem, a row for each option. Saved trees rely on this order.
        self.measures: dict[str, Callable[[list[scorer.Problem]], Any]] = {}
        if config.rules:
            self.measures["rules"] = _sw_and_d
        if config.position:
            self.measures["position"] = lambda problems: scorer.match(problems).position
        if "corpus" in knowledge:
            pmi = Corpus(knowledge["corpus"]).pmi
            self.measures["pmi"] = lambda problems: [pmi(p.options, p.passage) for p in problems]
        if "conceptnet" in knowledge:
            counts = ConceptNet(knowledge["conceptnet"]).counts
            self.measures["relations"] = lambda ps: [counts(p.options, p.passage) for p in ps]
        if "vectors" in knowledge:
            vectors = Vectors(knowledge["vectors"])
            self.measures["vectors"] = lambda problems: scorer.cosines(problems, vectors)

    def __call__(self, questions: Sequence[Question]) -> dict[str, sparse.csr_array]:
        """Each group's columns. An option competes only with its own question's, so each
        measure also stands relative to the question's mean."""
        sizes = np.array([len(question.options) for question in questions])
        groups = {}
        starts = sizes.cumsum() - sizes
        for name in self.measures:
            values = self._measure(name, questions)
            totals = np.add.reduceat(np.nan_to_num(values), starts)
            counts = np.add.reduceat(np.isfinite(values), starts, dtype=float)
            relative = values - (totals / np.maximum(counts, 1)).repeat(sizes, axis=0)
            groups[name] = sparse.csr_array(np.hstack([values, relative]).round(9))
        if self.config.bag_of_words and self.columns:
            groups["bag_of_words"] = self._bag_of_words(questions)
        return groups

    def _measure(self, name: str, questions: Sequence[Question]) -> np.ndarray:
        focused = self.config.speakers and name != "relations"
        problems, rows = scorer.views(questions, focused, True, as_said=name == "vectors")
        values = self.measures[name](problems)
        views = rows if focused else rows[:1]
        by_view = ([values[n][: len(problems[n].options)] for n in view] for view in views)
        return np.column_stack(list(map(np.concatenate, by_view)))

    def _bag_of_words(self, questions: Sequence[Question]) -> sparse.csr_array:
        options = [option for question in questions for option in question.options]
        spelled = ((row, word) for row, option in enumerate(options) for word in words(option))
        places = [(row, self.columns[word]) for row, word in spelled if word in self.columns]
        indices = tuple(np.array(places, np.int32).reshape(-1, 2).T)
        return sparse.csr_array((np.ones(len(places)), indices), (len(options), len(self.columns)))
