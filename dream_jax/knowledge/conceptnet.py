"""ConceptNet's triples between single English words, from its official assertions file."""

import array
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from etils import epath

from dream_jax.errors import UserError
from dream_jax.knowledge import cache


def load(source: str) -> cache.Resource:
    path = cache.source_file(source, "conceptnet")
    return cache.cached("conceptnet", source, [path], lambda: _read(path))


def _read(path: epath.Path) -> cache.Arrays:
    words: dict[str, int] = defaultdict(itertools.count().__next__)
    relations: dict[str, int] = defaultdict(itertools.count().__next__)
    triples = array.array("i")
    for number, line in enumerate(cache.lines(path), start=1):
        if not line.strip():
            continue
        columns = line.split("\t", 4)
        if len(columns) < 4 or not columns[1].startswith("/r/"):
            raise UserError(
                f"{path}, line {number}: expected ConceptNet's tab-separated columns: edge, "
                "relation, start, end and details."
            )
        _, relation, start, end = columns[:4]
        if start.startswith("/c/en/") and end.startswith("/c/en/"):
            head, tail = start.split("/")[3], end.strip().split("/")[3]  # Less any word sense.
            if "_" not in head + tail:
                triples.extend((words[head], relations[relation[3:]], words[tail]))
    if not triples:
        raise UserError(f"{path} holds no triples between English words.")
    return {
        "words": cache.pack_json(list(words)),
        "relations": cache.pack_json(list(relations)),
        "triples": np.unique(np.reshape(triples, (-1, 3)), axis=0),  # Sorted by head.
    }


class ConceptNet:
    def __init__(self, resource: cache.Resource):
        self._words = cache.unpack_index(resource.arrays["words"])
        self.relations = cache.unpack_index(resource.arrays["relations"])
        self._triples = resource.arrays["triples"]
        self._starts = np.searchsorted(self._triples[:, 0], np.arange(len(self._words) + 1))

    def counts(self, options: Sequence[Sequence[str]], passage: Sequence[str]) -> np.ndarray:
        """[options, relations]: the triples that lead from an option's word to a passage's."""
        in_passage = np.zeros(len(self._words), bool)
        in_passage[self._ids(passage)] = True
        result = np.zeros((len(options), len(self.relations)))
        for row, option in zip(result, options, strict=True):
            for head in self._ids(option):
                _, relation, tail = self._triples[self._starts[head] : self._starts[head + 1]].T
                row += np.bincount(relation[in_passage[tail]], minlength=len(row))
        return result

    def _ids(self, words: Sequence[str]) -> list[int]:
        return [self._words[word] for word in set(words) if word in self._words]
