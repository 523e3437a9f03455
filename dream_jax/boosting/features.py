"""GBDT++'s six feature groups, with one example for each option."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dream_jax.config import FeatureConfig
from dream_jax.data.types import Question, data_hash
from dream_jax.knowledge.conceptnet import ConceptNet
from dream_jax.knowledge.corpus import Corpus
from dream_jax.knowledge.resources import RESOURCE_OF_GROUP, Knowledge
from dream_jax.knowledge.vectors import Vectors
from dream_jax.lexical import scorer
from dream_jax.lexical.text import turn_words, words
from dream_jax.lexical.views import cosine_views, views

_MIN_WORD_COUNT = 3


def option_vocabulary(questions: Sequence[Question]) -> list[str]:
    options = (option for question in questions for option in question.options)
    counts = Counter(word for option in options for word in set(words(option)))
    return sorted(word for word, count in counts.items() if count >= _MIN_WORD_COUNT)


@functools.lru_cache(8)
def _measured(data: str, focused: bool) -> dict[tuple[str, str], np.ndarray]:
    """What this process has measured on some data. Seeds and ablations ask for it again."""
    return {}


class Features:
    def __init__(self, config: FeatureConfig, knowledge: Knowledge, vocabulary: Sequence[str]):
        self.config = config
        self.columns = {word: n for n, word in enumerate(vocabulary)}
        self.vectors = Vectors(knowledge["vectors"]) if "vectors" in knowledge else None
        self.graph = ConceptNet(knowledge["conceptnet"]) if "conceptnet" in knowledge else None
        self.corpus = Corpus(knowledge["corpus"]) if "corpus" in knowledge else None
        # Each group in use and the hash of its resource. Saved trees rely on this order.
        self.sources = {name: "" for name in ("rules", "position") if getattr(config, name)}
        for name in ("pmi", "relations", "vectors"):
            if resource := knowledge.get(RESOURCE_OF_GROUP[name]):
                self.sources[name] = resource.origin["sha256"]

    def __call__(self, questions: Sequence[Question]) -> dict[str, sparse.csr_array]:
        """Each group's columns. An option competes only with its own question's, so each
        measure also stands relative to the question's mean."""
        sizes = np.array([len(question.options) for question in questions])
        groups = {}
        for name, values in self.measures(questions).items():
            known = np.isfinite(values)
            totals, counts = (
                np.add.reduceat(x, sizes.cumsum() - sizes)
                for x in (np.nan_to_num(values), 1.0 * known)
            )
            relative = values - (totals / np.maximum(counts, 1)).repeat(sizes, axis=0)
            groups[name] = sparse.csr_array(np.hstack([values, relative]).round(9))
        if self.config.bag_of_words and self.columns:
            groups["bag_of_words"] = self._bag_of_words(questions)
        return groups

    def measures(self, questions: Sequence[Question]) -> dict[str, np.ndarray]:
        """The groups but the bag of words, as [all options, features]."""
        measured = _measured(data_hash(questions), self.config.speakers)
        sources = self.sources.items()
        if missing := {name for name, source in sources if (name, source) not in measured}:
            for name, values in self._measure(questions, missing).items():
                measured[name, self.sources[name]] = values
        return {name: measured[name, source] for name, source in sources}

    def _measure(self, questions: Sequence[Question], names: set[str]) -> dict[str, np.ndarray]:
        focused = self.config.speakers
        problems, rows = views(
            questions, focused, functools.partial(turn_words, name_speakers=True)
        )
        sizes = [len(question.options) for question in questions]

        def by_view(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
            return np.column_stack(
                [
                    np.concatenate([values[n][:size] for n, size in zip(view, sizes, strict=True)])
                    for view in rows[: 1 + focused]
                ]
            )

        found, groups = scorer.match(problems), {}
        if "rules" in names:
            groups["rules"] = by_view(np.stack([found.sw, found.d], axis=-1))
        if "position" in names:
            groups["position"] = by_view(np.asarray(found.position))
        if self.corpus and "pmi" in names:
            groups["pmi"] = by_view([self.corpus.pmi(p.options, p.passage) for p in problems])
        if self.graph and "relations" in names:
            everyone = problems[: len(questions)]
            groups["relations"] = np.vstack(
                [self.graph.counts(p.options, p.passage) for p in everyone]
            )
        if self.vectors and "vectors" in names:
            cosines = scorer.cosines(cosine_views(questions, focused).problems, self.vectors)
            groups["vectors"] = by_view(cosines)
        return groups

    def _bag_of_words(self, questions: Sequence[Question]) -> sparse.csr_array:
        options = [option for question in questions for option in question.options]
        places = [
            (row, self.columns[word])
            for row, option in enumerate(options)
            for word in words(option)
            if word in self.columns
        ]
        indices = tuple(np.array(places, np.int32).reshape(-1, 2).T)
        return sparse.csr_array((np.ones(len(places)), indices), (len(options), len(self.columns)))
