"""What is made from predictions knows what their systems trained on."""

import dataclasses

import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.evaluation import calibration
from dream_jax.evaluation.answer_table import doubt_table
from dream_jax.evaluation.comparison import summary
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.calibrate import calibrate
from tests import helpers


def column(title, *results):
    header, _, *rows = (
        [x.strip() for x in line.split("|")] for line in summary(results).split("\n")
    )
    return [row[header.index(title)] for row in rows]


def test_calibrating_and_doubting_on_training_questions_are_refused(tiny_run, sample, tmp_path):
    checkpoint, data = (
        find_checkpoint(tiny_run),
        helpers.write_dream(tmp_path / "a.json", sample[:4]),
    )
    with pytest.raises(UserError, match="Fitting a temperature"):
        calibrate(checkpoint, data, {})
    assert not (checkpoint.path / calibration.FILE).exists()
    questions = dream_jax.load_questions(data)
    result = dream_jax.evaluate(dream_jax.load(tiny_run), data)
    with pytest.raises(UserError, match="Looking for wrong labels"):
        doubt_table(questions, ensemble([result], "mean"))


def test_an_ensemble_has_seen_what_its_members_have(tiny_run, sample, tmp_path):
    questions = [*sample[:4], *dream_jax.load_questions("sample")[:3]]
    data = helpers.write_dream(tmp_path / "a.json", questions)
    rule, trained = (dream_jax.evaluate(dream_jax.load(x), data) for x in ("dsw", tiny_run))
    both = ensemble([rule, trained], "vote")
    assert column("trained on", rule, trained, both) == ["0", "4", "4"]
    assert column("unseen", both)[0].endswith("/3)")
    both.write(tmp_path / "both")
    assert Predictions.read(tmp_path / "both").trained.holds(questions) == [True] * 4 + [False] * 3

    # An older release's `seen` is of the split beside the data, and not of the system.
    rows = [dataclasses.replace(row, copied=None) for row in rule.rows]
    older = Predictions(rows, rule.metrics | {"trained_on": None})
    mixed = ensemble([older, trained], "vote")
    assert column("trained on", older, mixed) == ["unknown", "unknown"]
    with pytest.raises(UserError, match="Looking for wrong labels"):
        doubt_table(dream_jax.load_questions(data), mixed)
