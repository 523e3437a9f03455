"""GBDT++'s trees, on LightGBM. The model is kept in LightGBM's own text format."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from dream_jax.boosting.features import Features, option_vocabulary
from dream_jax.config import Config
from dream_jax.data.types import Answer, Question
from dream_jax.errors import UserError
from dream_jax.knowledge.resources import Knowledge


def _matrix(groups: dict[str, sparse.csr_array]) -> sparse.csr_matrix:
    if not groups:
        raise UserError("GBDT++ has no features left. Switch on one of config.features.")
    return sparse.csr_matrix(sparse.hstack(list(groups.values())))


def fit(config: Config, knowledge: Knowledge, questions: Sequence[Question]) -> dict[str, Any]:
    """What `Boosted` needs, as JSON, and each feature group's share of the gain."""
    vocabulary = option_vocabulary(questions)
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
        logits = np.asarray(
            self._booster.predict(_matrix(self._features(questions)), raw_score=True)
        )
        ends = np.cumsum([len(question.options) for question in questions])
        return [Answer(tuple(scores.tolist())) for scores in np.split(logits, ends[:-1])]
