"""What GBDT++ counts between an option's words and a passage's: ConceptNet's triples between
single English words, and how often two words stand together in a corpus."""

import array
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from etils import epath
from scipy import sparse
from tqdm import trange

from dream_jax.data.words import NUMBER_WORDS, plain_words, words
from dream_jax.errors import UserError
from dream_jax.knowledge import cache

WINDOW = 10  # A pair is two words fewer than this many apart.
_MAX_WORDS = 2**16 - 1  # The most frequent. An id fits 16 bits, with one left for "no word".
_CHUNK = 2**21
# The count given to a pair seen once or never. Pairs seen once are most pairs, and mostly noise.
RARE_PAIR_COUNT = 0.5


def read_conceptnet(path: epath.Path) -> cache.Arrays:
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


def read_corpus(path: epath.Path) -> cache.Arrays:
    """It has one document on each line."""
    vocabulary, text = _ids(path)
    size = len(vocabulary)
    pairs = sparse.csr_array((size, size), dtype=np.uint32)
    singles = np.zeros(_MAX_WORDS + 1, np.int64)
    for start in trange(0, len(text), _CHUNK, desc="counting pairs", disable=None):
        singles += np.bincount(text[start : start + _CHUNK], minlength=len(singles))
        keys = []
        for gap in range(1, WINDOW):
            second = text[start + gap : start + gap + _CHUNK]
            first = text[start : start + len(second)]
            low, high = np.minimum(first, second), np.maximum(first, second)
            keys.append((low.astype(np.uint32) << 16 | high)[high < _MAX_WORDS])
        key, count = np.unique(np.concatenate(keys), return_counts=True)
        places = (key >> 16).astype(np.int32), (key & 0xFFFF).astype(np.int32)
        pairs += sparse.csr_array((count.astype(np.uint32), places), shape=pairs.shape)
    pairs.data[pairs.data == 1] = 0
    pairs.eliminate_zeros()
    return {
        "words": cache.pack_json(vocabulary),
        "singles": singles[:size],
        "starts": pairs.indptr,
        "partners": pairs.indices.astype(np.uint16),
        "counts": pairs.data,
    }


def _ids(path: epath.Path) -> tuple[list[str], np.ndarray]:
    """The frequent words, and the corpus as their ids. A window of "no word" ends each line."""
    ids: dict[str, int] = defaultdict(itertools.count(1).__next__)
    # "two" is 2, as in the dialogues.
    aliases = [word for word in sorted(NUMBER_WORDS) if words(word) != [word]]
    ids.update({word: ids[words(word)[0]] for word in aliases})
    stream = array.array("I")
    for line in cache.lines(path):
        if found := plain_words(unicodedata.normalize("NFC", line)):  # As dialogues are.
            stream.extend(map(ids.__getitem__, found))
            stream.extend([0] * (WINDOW - 1))
    if not stream:
        raise UserError(f"{path} holds no words.")
    chunks = np.array_split(np.frombuffer(stream, np.uint32), len(stream) // _CHUNK + 1)
    counts = np.zeros(len(ids) + 1, np.int64)
    for chunk in chunks:
        counts += np.bincount(chunk, minlength=len(counts))
    counts[0] = 0
    frequent = np.argsort(-counts, kind="stable")[: min(_MAX_WORDS, np.count_nonzero(counts))]
    renumbered = np.full(len(counts), _MAX_WORDS, np.uint16)
    renumbered[frequent] = np.arange(len(frequent))
    names = {n: word for word, n in ids.items() if word not in aliases}
    return [names[n] for n in frequent], np.concatenate([renumbered[chunk] for chunk in chunks])


class Corpus:
    def __init__(self, resource: cache.Resource):
        arrays = resource.arrays
        self._words, self._singles = cache.unpack_index(arrays["words"]), arrays["singles"]
        rows = np.arange(len(self._words), dtype=np.uint32).repeat(np.diff(arrays["starts"]))
        # Sorted, and closed by a key that no pair has, so that every search lands somewhere.
        self._keys = np.append(rows << 16 | arrays["partners"], np.uint32(2**32 - 1))
        self._counts = np.append(arrays["counts"], np.uint32(0))

    def pmi(self, options: Sequence[Sequence[str]], passage: Sequence[str]) -> np.ndarray:
        """[options, 3]: the mean over an option's words of the log of the max, min and mean, over
        the passage's words, of C2 / (C1 C1). It is NaN if the corpus knows no word of either."""
        result = np.full((len(options), 3), np.nan)
        v, repeats = np.unique(self._ids(passage), return_counts=True)
        for row, option in zip(result, options, strict=True):
            w = self._ids(option)[:, None]
            if len(v) and len(w):
                key = np.minimum(w, v) << 16 | np.maximum(w, v)
                at = np.searchsorted(self._keys, key)
                together = np.where(self._keys[at] == key, self._counts[at], RARE_PAIR_COUNT)
                ratio = together / self._singles[w] / self._singles[v]
                mean = ratio @ repeats / repeats.sum()
                row[:] = np.log([ratio.max(1), ratio.min(1), mean]).mean(1)
        return result

    def _ids(self, text: Sequence[str]) -> np.ndarray:
        return np.array([self._words[word] for word in text if word in self._words], np.uint32)
