"""Each reader against its equations, in NumPy loops with no padding."""

import jax
import numpy as np
import pytest
from scipy.special import expit as sigmoid
from scipy.special import softmax

import dream_jax
from dream_jax.readers.examples import passage_sentences, tokens
from dream_jax.systems import new_learner
from tests import helpers


def bidirectional(params, name, xs):
    def direction(n, xs):
        W, U, b = (params[f"{name}.{part}"][n] for part in ("input", "recurrent", "bias"))
        h = c = np.zeros(len(U))
        for x in xs:
            if U.shape[1] == 3 * len(U):
                (xr, xu, xc), (hr, hu, hc) = np.split(x @ W + b, 3), np.split(h @ U, 3)
                r, u = sigmoid(xr + hr), sigmoid(xu + hu)
                h = (1 - u) * h + u * np.tanh(xc + r * hc)
            else:
                i, f, g, o = np.split(x @ W + h @ U + b, 4)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                h = sigmoid(o) * np.tanh(c)
            yield h

    return np.hstack([list(direction(0, xs)), list(direction(1, xs[::-1]))[::-1]])


def final(states):
    half = states.shape[1] // 2
    return np.concatenate([states[-1, :half], states[0, half:]])


def attentive(params, sentences, question, option, hops):
    U, P = bidirectional(params, "question", question), np.vstack(sentences)
    for k in range(hops or 1):
        P = bidirectional(params, f"hops.{k}", P)
        if hops:
            P = np.array([d * (softmax(U @ d) @ U) for d in P])
    q = U[-1] if hops else final(U)
    s = softmax(P @ (q @ params["to_passage"])) @ P
    return s @ params["to_option"] @ final(bidirectional(params, "option", option))


def co_matching(params, sentences, question, option):
    def match(p, Y):
        y = softmax(Y @ p) @ Y
        return np.maximum(
            np.concatenate([y - p, y * p]) @ params["match_kernel"] + params["match_bias"], 0
        )

    Hq, Ha = bidirectional(params, "encoder", question), bidirectional(params, "encoder", option)
    pooled = []
    for sentence in sentences:
        G = [
            np.concatenate([match(p, Ha), match(p, Hq)])
            for p in bidirectional(params, "encoder", sentence)
        ]
        pooled.append(bidirectional(params, "low", G).max(0))
    return bidirectional(params, "high", pooled).max(0) @ params["score"]


@pytest.mark.parametrize("name", ["sar", "gar", "comatch"])
def test_scores_equal_the_equations_whatever_the_padding(name, sample, knowledge):
    asked = [sample[0], *helpers.questions(["M: Hi. Tea?"], ("Who?", "He", "The unseen woman"))]
    config = dream_jax.load_config(name, {"knowledge.vectors": knowledge["knowledge.vectors"]})
    config.reader.hidden, config.reader.hops = 3, 2
    learner, rng = new_learner(config, sample), np.random.default_rng(0)
    params = {
        k: np.float32(v + 0.4 * rng.normal(size=v.shape)) for k, v in learner.initial_values()
    }

    def embed(words):
        return params["embedding"][[learner.vocabulary.get(word, 1) for word in words]]

    def expected(question, option):
        texts = (
            list(map(embed, passage_sentences(question.dialogue))),
            embed(tokens(question.text)),
            embed(tokens(option)),
        )
        return (
            co_matching(params, *texts)
            if name == "comatch"
            else attentive(params, *texts, 2 * (name == "gar"))
        )

    score = jax.jit(learner.scores)
    for some, rows, length in [(asked, [(0,), (1,), ()], 96), (asked[1:], [(0,)], 48)]:
        scores = np.asarray(score(params, learner.encode(some).arrays(rows, length)))
        assert np.isfinite(scores).all()
        for question, row in zip(some, scores, strict=False):
            plain = [expected(question, option) for option in question.options]
            np.testing.assert_allclose(row[: len(plain)], plain, atol=1e-5)
