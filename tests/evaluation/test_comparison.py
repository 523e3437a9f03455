import dataclasses
import statistics

import numpy as np
import pytest
from scipy.stats import binomtest

from dream_jax.data.types import Answer
from dream_jax.evaluation.comparison import compare, names, summary
from dream_jax.evaluation.predictions import Predictions
from tests import helpers

ASKED = [helpers.questions(["M: Hi."], ("Q?", "Yes", "No"), name=f"d{n}")[0] for n in range(40)]


def run(right=20, asked=ASKED, **about):
    """It answers the first `right` questions right."""
    answers = [Answer((1, 0) if n < right else (0, 1)) for n in range(len(asked))]
    about = {"name": "x", "data": "set", "split": "dev", "config": {}} | about
    return Predictions.from_answers(asked, answers, about)


def test_each_is_tested_against_the_best_and_a_diverged_seed_leaves_no_mean():
    found = compare(
        {"low": [run(20)], "top": [run(29), run(31)], "near": [run(29)], "bad": [run(40), None]}
    )
    assert (found.best, found.ranked) == ("top", ["top", "near", "low"])
    assert found.standings["top"].deviation == pytest.approx(statistics.stdev([29 / 40, 31 / 40]))
    assert found.gap("top") is found.gap("bad") is None
    assert found.gap("low").difference == pytest.approx(-0.25)
    assert found.gap("low").p_value == pytest.approx(2 * binomtest(0, 11).pvalue)  # Two tests.
    header, *rows = found.table("Setting").rows
    assert header[:4] == ["Setting", "Accuracy (%)", "95% interval", "Each seed"]
    assert [str(row[1]) for row in rows] == ["50.0*", "75.0 ± 3.5", "72.5", "diverged"]
    assert rows[3][3] == "100.0, diverged"
    assert compare({"bad": [None]}).best is None


def test_ablations_are_tested_against_the_whole_even_if_one_is_better():
    found = compare({"whole": [run(20)], "less": [run(30)]}, against="whole")
    assert found.gap("less").difference == pytest.approx(0.25)
    assert np.min(found.gap("less").interval) > 0 and found.cells("less")["Accuracy (%)"].marked
    assert not compare({"whole": [None], "less": [run(30)]}, against="whole").pairs


def test_unseen_is_what_no_seed_has_trained_on():
    def having_seen(*places):
        rows = [dataclasses.replace(x, seen=n in places) for n, x in enumerate(run().rows)]
        return Predictions.from_rows(rows, {})

    own = compare({"x": [having_seen(0, 1), having_seen(1, 2, 3)]}).standings["x"]
    assert (own.trained_on, own.unseen) == (4, {"accuracy": 16 / 36, "count": 36})


def test_a_checkpoint_has_one_name_on_every_set_and_no_two_rows_share_one():
    def at(path, step, **about):
        return [run(checkpoint=f"/runs/{path}/checkpoints/{step}", step=step, **about)]

    other = {"asked": ASKED[:5], "split": "test"}
    systems = [at("a/x", 1), at("b/x", 1), at("b/x", 2), at("a/x", 1, **other)]
    assert names(systems) == ["x (a)", "x (b) (step 1)", "x (b) (step 2)", "x (a)"]
    assert names([[run()], [run()], [run(**other)]]) == ["x (1)", "x (2)", "x"]
    few, many = ({"config": {"model.shots": n}} for n in (0, 5))
    assert names([[run(**few)], [run(**many, **other)]]) == ["x (1)", "x (2)"]
    seeds = [run(name=f"seed{n}", config={"base": "cpu"}, unfinished=True) for n in range(2)]
    assert names([seeds]) == ["cpu [unfinished]"]
    _, _, dev, test = summary([run(), run(**other)]).splitlines()
    assert "set dev" in dev and "set test" in test
