import gzip
import itertools
import math
import random
import shutil
from collections import Counter

import numpy as np
import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.boosting import Features
from dream_jax.data.types import accuracy
from dream_jax.data.words import STOP_WORDS
from dream_jax.knowledge import cache, counts, resources, vectors
from dream_jax.lexical import scorer
from tests import helpers
from tests.lexical.test_scorer import VOCABULARY, random_problems

GROUPS = list(resources.RESOURCE_OF_GROUP)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glove.txt", "Tea 9 9\ntea 1 2\nat name@x.y 5 5\nParis 3 4\nTEA 8 8\n"),
        ("word2vec.vec", "\ufeff3 2\r\ntea 1 2 \r\n\r\nparis 3 4\r\ngreen_tea 7 7\r\n"),
        ("numberbatch.txt.gz", "3 2\n/c/en/tea 1 2\n/c/fr/paris 9 9\n/c/en/paris 3 4\n"),
    ],
)
def test_vector_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    found = vectors.Vectors(vectors.load(str(tmp_path / name)))(["tea", "paris", "at"])
    assert found.tolist() == [[1, 2], [3, 4], [0, 0]]


def test_the_cache_follows_its_source_and_heals_itself(tmp_path):
    path = tmp_path / "v.txt"
    for value in (1, 2):
        path.write_text(f"tea {value} 0")
        resource = vectors.load(str(path))
        assert resource.arrays["table"][0, 0] == value
    resource.path.write_bytes(resource.path.read_bytes()[:100])
    assert vectors.load(str(path)).arrays["table"][0, 0] == 2
    path.write_text("tea 1 2\nmilk 1")
    with pytest.raises(UserError, match="line 2: expected a word and 2 numbers"):
        vectors.load(str(path))
    (tmp_path / "cut.txt.gz").write_bytes(gzip.compress(b"tea 1 2\n" * 999)[:30])
    with pytest.raises(UserError, match="is not whole"):
        vectors.load(str(tmp_path / "cut.txt.gz"))


def test_a_named_resource_downloads(tmp_path, monkeypatch):
    name = cache.NAMED["numberbatch"][0].rpartition("/")[2]
    (tmp_path / name).write_bytes(gzip.compress(b"1 2\ntea 1 2\n"))
    with helpers.serving(tmp_path) as url:
        monkeypatch.setenv("DREAM_JAX_KNOWLEDGE_URL", url)
        assert vectors.load("numberbatch").arrays["table"].tolist() == [[1, 2]]
        with pytest.raises(UserError, match=r"404.*config\.knowledge\.conceptnet"):
            resources.load("conceptnet", "conceptnet")


def test_conceptnet_counts_triples_from_the_option_to_the_passage(tmp_path):
    triples = [
        ("IsA", "en/tea/n/wn", "en/drink"),
        ("IsA", "en/tea", "en/drink/n"),  # The same triple, under another sense.
        ("IsA", "en/milk", "en/drink"),
        ("AtLocation", "en/cup", "en/tea"),  # The wrong way round.
        ("AtLocation", "en/tea", "en/cup"),
        ("IsA", "fr/tea", "en/cup"),
    ]
    (tmp_path / "c.csv").write_text(
        "".join("/a/x\t/r/{}\t/c/{}\t/c/{}\t{{}}\n".format(*t) for t in triples)
    )
    graph = counts.ConceptNet(resources.load("conceptnet", str(tmp_path / "c.csv")))
    assert list(graph.relations) == ["IsA", "AtLocation"]
    assert graph.counts([["tea", "milk"], ["rock"]], ["drink", "cup"]).tolist() == [[2, 1], [0, 0]]


def test_pmi_equals_the_plain_loops(tmp_path, monkeypatch):
    monkeypatch.setattr(counts, "_CHUNK", 50)  # So that pairs straddle chunks.
    rng, words = random.Random(0), [f"w{n}" for n in range(30)]
    lines = [rng.choices(words, k=rng.randint(0, 25)) for _ in range(12)]
    (tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, lines)))
    singles, pairs = Counter(itertools.chain(*lines)), Counter()
    for line in lines:
        for (i, a), (j, b) in itertools.combinations(enumerate(line), 2):
            pairs[frozenset((a, b))] += j - i < 10
    option, passage = ["w1", "w2", "unseen"], [*words[:9], "w3"]

    def ratios(w):
        together = [pairs[frozenset((w, v))] for v in passage]
        return [
            (n if n > 1 else 0.5) / singles[w] / singles[v]
            for n, v in zip(together, passage, strict=True)
        ]

    expected = [np.mean([math.log(f(ratios(w))) for w in option[:2]]) for f in (max, min, np.mean)]
    found = counts.Corpus(resources.load("corpus", str(tmp_path / "corpus.txt"))).pmi(
        [option, ["unseen"]], passage
    )
    np.testing.assert_allclose(found, [expected, [np.nan] * 3])


def test_a_corpus_composes_accents_as_the_dialogues_do(tmp_path):
    (tmp_path / "corpus.txt").write_text("cafe\u0301 caf\u00e9")
    arrays = resources.load("corpus", str(tmp_path / "corpus.txt")).arrays
    assert list(cache.unpack_index(arrays["words"])) == ["caf\u00e9"]


def test_a_corpus_counts_number_words_as_the_dialogues_spell_them(tmp_path):
    (tmp_path / "corpus.txt").write_text("Two or 2, a million, the second")
    arrays = resources.load("corpus", str(tmp_path / "corpus.txt")).arrays
    found = dict(zip(cache.unpack_index(arrays["words"]), arrays["singles"], strict=True))
    assert found == {"2": 3, "or": 1, "a": 1, "million": 1, "the": 1}


def test_cosines_equal_the_plain_loops():
    rng = np.random.default_rng(0)
    table = {word: rng.normal(size=5).astype(np.float32) for word in VOCABULARY[:-2]}

    def cs(passage, option):
        p, o = (
            np.array([table[w] for w in x if w in table and w not in STOP_WORDS], float)
            for x in (passage, option)
        )
        if not len(p) or not len(o):
            return 0
        windows = [p[n : n + len(o)].mean(0) for n in range(max(1, len(p) - len(o) + 1))]
        return max(w @ o.mean(0) / np.linalg.norm(w) / np.linalg.norm(o.mean(0)) for w in windows)

    problems = [*random_problems(100, 30), *random_problems(40, 3)]
    found = scorer.cosines(
        problems, lambda words: np.float32([table.get(w, np.zeros(5)) for w in words])
    )
    for problem, row in zip(problems, found, strict=True):
        expected = [cs(problem.passage, option) for option in problem.options]
        np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-10)


def test_features_have_both_views_and_their_relative_values(knowledge):
    asked = helpers.questions(
        ["W: Tea now.", "M: Coffee, please."], ("What has he?", "Coffee", "Tea")
    )
    config = dream_jax.load_config("gbdtpp", knowledge)
    groups = Features(config.features, resources.from_sources(config, GROUPS), ["tea"])(asked)
    assert len(groups) == 6
    assert groups["bag_of_words"].toarray().tolist() == [[0], [1]]
    expected = [[5 / 6, 2 / 3, 1 / 4, 1 / 3], [2 / 6, 0, -1 / 4, -1 / 3]]
    np.testing.assert_allclose(groups["position"].toarray(), expected, atol=1e-8)


def test_a_boosted_run_needs_nothing_else_and_names_what_it_left_out(
    knowledge, tmp_path, monkeypatch, sample
):
    source = shutil.copy(knowledge["knowledge.vectors"], tmp_path)
    monkeypatch.setenv("DREAM_JAX_CACHE", str(tmp_path / "cache"))
    config = dream_jax.load_config("gbdtpp", {"knowledge.vectors": source})
    dream_jax.train(config, "sample", tmp_path / "run")
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "vectors.txt").unlink()
    metrics = dream_jax.evaluate(dream_jax.load(tmp_path / "run"), "sample", "train").metrics
    assert metrics["left_out"] == ["relations", "pmi"]
    assert metrics["resources"]["vectors"]["source"] == source
    assert sum(metrics["importance"].values()) == pytest.approx(1) and metrics["accuracy"] > 0.6


def test_dswpp_passes_49_with_the_numberbatch_stand_in(real_data):
    source = real_data / "knowledge/numberbatch-en-19.08-subset.txt.gz"
    dev = dream_jax.load_questions(real_data / "dream")
    assert accuracy(dev, dream_jax.load("dswpp", {"knowledge.vectors": source}).answer(dev)) >= 0.49
