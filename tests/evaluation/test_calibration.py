import csv
import json
import math
import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.data.types import Answer
from dream_jax.evaluation import calibration
from dream_jax.evaluation.answer_table import answer_table, write_table
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.calibrate import calibrate
from tests import helpers


def shares(scores, temperature):
    powers = [math.exp(score / temperature) for score in scores]
    return [power / sum(powers) for power in powers]


def loss(rows, temperature):
    return -sum(math.log(shares(scores, temperature)[label]) for scores, label in rows) / len(rows)


@pytest.mark.parametrize("truth", [0.3, 4])
def test_the_fit_finds_the_temperature_that_drew_the_answers(truth):
    rng = np.random.default_rng(0)
    drawn = (rng.normal(0, 2 * truth, rng.integers(2, 6)) for _ in range(3000))
    rows = [(scores, rng.choice(len(scores), p=shares(scores, truth))) for scores in drawn]
    found = calibration.fit(*zip(*rows, strict=True))
    best = found["temperature"]
    assert best == pytest.approx(truth, rel=0.08)
    assert (found["loss_before"], found["loss_after"]) == pytest.approx(
        (loss(rows, 1), loss(rows, best))
    )
    assert loss(rows, best) < min(loss(rows, best * 1.01), loss(rows, best / 1.01))


def test_answers_that_are_all_right_or_all_wrong_get_a_bound_and_a_warning(capsys):
    assert calibration.fit([[900, 0]], [0])["temperature"] == calibration.LOWEST
    assert "too few wrong answers" in capsys.readouterr().err
    assert calibration.fit([[900, 0]], [1])["temperature"] == calibration.HIGHEST
    assert "no better than chance" in capsys.readouterr().err


def test_the_temperature_travels_with_its_checkpoint_and_leaves_the_scores(tmp_path, capsys):
    dream_jax.train(dream_jax.load_config("dsw"), "sample", tmp_path / "run")
    before = dream_jax.evaluate(dream_jax.load(tmp_path / "run"), "sample")
    checkpoint = find_checkpoint(tmp_path / "run")
    temperature = calibrate(checkpoint, "sample", {})["temperature"]
    assert calibrate(checkpoint, "sample", {})["temperature"] == temperature != 1

    moved = shutil.move(checkpoint.path, tmp_path / "moved")
    after = dream_jax.evaluate(dream_jax.load(moved), "sample")
    assert after.rows == before.rows and "temperature" not in before.metrics
    after.write(tmp_path / "dev")
    for line in map(json.loads, (tmp_path / "dev/predictions.jsonl").read_text().splitlines()):
        assert line["probabilities"] == pytest.approx(shares(line["scores"], temperature))
    expected = shares(before.rows[0].scores, temperature)
    assert np.exp(ensemble([after, after], "mean").rows[0].scores) == pytest.approx(expected)
    first = dream_jax.load(moved).answer(dream_jax.load_questions("sample"))[0]
    assert first.probabilities == pytest.approx(expected)

    dream_jax.load(moved, {"hide_dialogue": True})
    assert "fitted with config.hide_dialogue=False" in capsys.readouterr().err
    for record, message in [({"format_version": 2}, "Upgrade"), ({"format_version": 1}, "Delete")]:
        (moved / calibration.FILE).write_text(json.dumps(record | {"temperature": 0}))
        with pytest.raises(UserError, match=message):
            dream_jax.load(moved)


def test_the_table_holds_each_choice_and_text_stays_text(tmp_path):
    risky = ["=1+1", "+1 more", "-A1", "@SUM(A1)", "1-12", "007", "3:00", "1e5", "TRUE"]
    risky += ["March 3", "3 Dec", "7:30 pm", "$5"]
    plain = ['Say "où", =then go', "At 3:00.", "a=b", "e", "May", "2 markets"]
    asked = helpers.questions(["M: Hi."], *[(x, "No", x) for x in risky + plain], name="=d")
    provenance = {"logits": True, "config": {"system": "decoder"}, "temperature": 2}
    answers = [Answer((0, 2 * math.log(3)))] * len(asked)
    path = tmp_path / "answers.csv"
    table = answer_table(asked, Predictions.from_answers(asked, answers, provenance))
    write_table(path, table)
    with path.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    shown = [f"'{text}" for text in risky] + plain
    assert rows == [["'=d", str(n), x, x, "0.75", "No", ""] for n, x in enumerate(shown, 1)]

    write_table(path, table[:2])
    edited = path.read_bytes().replace(b',""\r\n', b',"check this"\r\n')
    path.write_bytes(edited)
    with pytest.raises(UserError, match="will not be replaced"):
        write_table(path, table)
    assert path.read_bytes() == edited
    with pytest.raises(UserError, match=r"ends in \.csv"):
        write_table(tmp_path / "answers.xlsx", table)
