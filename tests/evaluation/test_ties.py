"""No answer depends on where an option stands."""

import dataclasses
import itertools
import json
import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax.data.types import Answer, accuracy, choose, tie_order
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.systems import SYSTEMS, Neural, System
from tests import helpers

# The same to a system that counts words, and unknown to the readers.
ALIKE = [
    ("Which?", "Tea.", "tea", "TEA!"),
    ("When?", "Zyx.", "Qwv.", "Jjk."),
    ("Who?", "Same.", "Other.", "Same."),
]


def in_every_order(question):
    for order in itertools.permutations(range(len(question.options))):
        options = tuple(question.options[n] for n in order)
        yield dataclasses.replace(question, options=options, label=order.index(question.label))


@pytest.fixture
def system(request, sample, knowledge, tmp_path):
    name, vectors = request.param, {"knowledge.vectors": knowledge["knowledge.vectors"]}
    if name == "decoder":
        return dream_jax.load(request.getfixturevalue("tiny_run"))
    if isinstance(SYSTEMS[name], Neural):
        config = dream_jax.load_config(name, vectors | {"reader.hidden": 3})
        engine = helpers.make_engine(config, sample)
        trained, frozen = helpers.perturbed(engine, 0.5)

        def score(asked, journal):
            return engine.answer(trained | frozen, engine.learner.encode(asked))

        return System(config, score, {"logits": True})
    if name == "gbdtpp":
        config = dream_jax.load_config(name, knowledge | {"boosting.rounds": 20})
        dream_jax.train(config, "sample", tmp_path)
        return dream_jax.load(tmp_path)
    return dream_jax.load(name, vectors if name == "dswpp" else {})


@pytest.mark.parametrize("system", SYSTEMS, indirect=True)
def test_permuting_the_options_permutes_the_answer(system, sample):
    drawn = [sample[n] for n in np.random.default_rng(0).choice(len(sample), 5, replace=False)]
    questions = drawn + helpers.questions(["W: Tea?", "M: Soon after lunch."], *ALIKE)
    asked = [each for question in questions for each in in_every_order(question)]
    answers = system.answer(asked)
    result = Predictions.from_answers(asked, answers, {})
    outcomes = {
        (q.dialogue, q.index, q.options[row.prediction], row.prediction == row.label)
        for q, row in zip(asked, result.rows, strict=True)
    }
    assert len(outcomes) == len(questions)
    assert [a.prediction for a in answers] == [row.prediction for row in result.rows]
    assert accuracy(asked, answers) == result.metrics["accuracy"]


def test_ties_are_counted_and_are_right_by_chance_alone():
    asked = helpers.questions(["M: Hi."], *[(f"Q{n}?", "A.", "Longer.", "Z.") for n in range(900)])
    metrics = dream_jax.evaluate(dream_jax.load("dsw"), asked).metrics
    assert metrics["ties"] == 900 and metrics["accuracy"] == pytest.approx(1 / 3, abs=0.05)


def test_rounding_does_not_settle_a_tie_and_a_small_lead_does():
    for score in np.float32([0.001, 1, -300]):
        above = np.nextafter(score, np.float32(np.inf))
        assert choose([float(above), float(score)], (1, 0)) == 1
        assert choose([float(score) + 0.001, float(score)], (1, 0)) == 0
    assert choose([2e-7, 1e-7], (1, 0)) == 0


@pytest.mark.parametrize(("mode", "logits"), [("vote", False), ("vote", True), ("mean", True)])
def test_an_ensembles_tie_moves_with_the_options(mode, logits, tmp_path):
    asked = list(in_every_order(helpers.questions(["M: Hi."], ("Q?", "a", "b", "c", "d"))[0]))
    about = {"name": "x", "data": "test", "split": None, "logits": logits, "config": {}}
    for liked in "ab":  # Under `mean`, c and d tie though neither member chose them.
        scores = {liked: 1, "c": 0.9, "d": 0.9}
        answers = [Answer(tuple(scores.get(x, -9) for x in q.options)) for q in asked]
        Predictions.from_answers(asked, answers, about).write(tmp_path / liked)
    result = ensemble([Predictions.read(tmp_path / liked) for liked in "ab"], mode)
    assert result.metrics["ties"] == len(asked)
    assert len({q.options[r.prediction] for q, r in zip(asked, result.rows, strict=True)}) == 1


def test_stored_predictions_of_format_2_open_whole(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-3.tar.gz", tmp_path, filter="data")
    for name in ("decoder", "lora", "reader", "boosted"):
        folder = tmp_path / name / "dev"
        stored = [json.loads(x) for x in (folder / "predictions.jsonl").read_text().splitlines()]
        old = Predictions.read(folder)
        assert stored and json.loads((folder / "metrics.json").read_text())["format_version"] == 2
        for row, line in zip(old.rows, stored, strict=True):
            assert dataclasses.asdict(row).items() >= line.items()


def test_format_1_opens_with_the_answers_that_it_gave(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-1.tar.gz", tmp_path, filter="data")
    questions = dream_jax.load_questions(tmp_path / "data")
    for folder in tmp_path.glob("*/dev"):
        old = Predictions.read(folder)
        first = [row.scores.index(max(row.scores)) for row in old.rows]
        assert [row.prediction for row in old.rows] == first
        assert [choose(row.scores, row.tie_order) for row in old.rows] == first
        old.write(tmp_path / "copy")
        assert Predictions.read(tmp_path / "copy") == old
    old = Predictions.read(tmp_path / "decoder/dev")
    new = dream_jax.evaluate(dream_jax.load("wm"), tmp_path / "data")
    assert old.has_probabilities
    orders = [row.tie_order for row in ensemble([old, new], "vote").rows]
    assert orders == list(map(tie_order, questions))
