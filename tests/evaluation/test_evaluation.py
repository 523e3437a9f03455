import errno
import json
from dataclasses import replace

import numpy as np
import pytest
from etils import epath
from scipy import stats

from dream_jax import UserError
from dream_jax.data.types import Answer, tie_order
from dream_jax.evaluation.comparison import summary
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import accuracy_interval, compare
from dream_jax.report.analysis import calibration
from dream_jax.workflows import stats as data_statistics
from tests import helpers


def predictions(questions, *scores, logits=True):
    provenance = {"name": "x", "data": "test", "split": None, "logits": logits, "config": {}}
    return Predictions.from_answers(questions, [Answer(each) for each in scores], provenance)


def test_the_files_hold_their_fixed_fields_and_read_back(sample, tmp_path):
    written = predictions(sample[:2], (0.1, 0.7, 0.2), (1.0, 0.0, 0.0))
    written.write(tmp_path)
    first = json.loads((tmp_path / "predictions.jsonl").read_text().splitlines()[0])
    assert first == {
        "dialogue_id": "train-1",
        "question_index": 0,
        "scores": [0.1, 0.7, 0.2],
        "prediction": 1,
        "label": sample[0].label,
        "truncated": False,
        "tie_order": list(tie_order(sample[0])),
    }
    assert Predictions.read(tmp_path).metrics == written.metrics
    (tmp_path / "predictions.jsonl").write_text(json.dumps(first))
    with pytest.raises(UserError, match="has 1 of its 2 predictions"):
        Predictions.read(tmp_path)


@pytest.mark.parametrize("failing", [b"accuracy", b"dialogue_id"])
def test_a_write_that_fails_leaves_the_earlier_result(failing, sample, tmp_path, monkeypatch):
    predictions(sample[:1], (1, 0, 0)).write(tmp_path)
    before, kind = {x: x.read_bytes() for x in tmp_path.iterdir()}, type(epath.Path(tmp_path))
    write_bytes = kind.write_bytes

    def on_a_full_disk(path, content):
        write_bytes(path, content)
        if failing in content:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(kind, "write_bytes", on_a_full_disk)
    with pytest.raises(UserError, match="No space left"):
        predictions(sample[:2], (0, 1, 0), (0, 1, 0)).write(tmp_path)
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before


def test_the_interval_is_wilsons_and_copies_within_a_dialogue_add_nothing():
    correct = np.arange(50) < 20
    expected = stats.binomtest(20, 50).proportion_ci(method="wilson")
    assert accuracy_interval(correct, np.arange(50)) == pytest.approx(tuple(expected))
    assert accuracy_interval(correct.repeat(4), np.arange(50).repeat(4)) == pytest.approx(
        tuple(expected)
    )


def test_equal_systems_are_told_apart_about_five_percent_of_the_time():
    rng = np.random.default_rng(0)
    dialogues = np.arange(400).repeat(rng.integers(1, 7, 400))
    by_dialogue, by_question, covered = [], [], []
    for n in range(600):
        # Each system is good on some whole dialogues and bad on others.
        first, second = rng.random((2, len(dialogues))) < rng.beta(0.5, 0.5, (2, 400))[:, dialogues]
        result = compare(first, second, dialogues, resamples=300)
        by_dialogue.append(result.p_value <= 0.05)
        covered.append(result.interval[0] <= 0 <= result.interval[1])
        if n < 150:
            by_question.append(compare(first, second, np.arange(len(first)), 1).p_value <= 0.05)
    assert 0.03 <= np.mean(by_dialogue) <= 0.07
    assert 0.92 <= np.mean(covered) <= 0.98
    assert np.mean(by_question) > 0.12  # What treating questions as independent would give.
    assert compare(first | second, second, dialogues).p_value < 0.001


def test_voting_ties_go_to_mean_probability_and_the_modes_differ(sample):
    members = [
        predictions(sample[:2], (0.1, 0, 0), (1, 0, 0)),
        predictions(sample[:2], (0.1, 0, 0), (0, 1, 0)),
        predictions(sample[:2], (0, 9, 0), (0, 0, 2)),
    ]
    assert [row.prediction for row in ensemble(members, "vote").rows] == [0, 2]
    assert [row.prediction for row in ensemble(members, "mean").rows] == [1, 2]
    with pytest.raises(UserError, match="different data"):
        ensemble([members[0], predictions(sample[2:4], (1, 0, 0), (1, 0, 0))], "vote")


def test_a_rules_scores_are_never_taken_for_logits(sample):
    learned, rule = (
        predictions(sample[:1], (1, 0, 0)),
        predictions(sample[:1], (0, 9, 0), logits=False),
    )
    with pytest.raises(UserError, match="stand for no probabilities"):
        ensemble([learned, rule], "mean")
    vote, mean = ensemble([learned, rule], "vote"), ensemble([learned, learned], "mean")
    assert vote.rows[0].prediction == 0 and not vote.has_probabilities
    assert mean.has_probabilities
    assert mean.probabilities(mean.rows[0]) == pytest.approx(learned.probabilities(learned.rows[0]))
    certain = predictions(sample[:1], (99, 0, 0))
    assert ensemble([certain, rule, rule], "vote").metrics["ties"] == 0


def test_calibration_error():
    asked = helpers.questions(["M: Hi."], *[("Q?", "Right", "Wrong")] * 4)
    sure = np.log([0.95, 0.05]).tolist()
    found = calibration(predictions(asked, sure, sure, sure[::-1], np.log([0.65, 0.35]).tolist()))
    assert found["error"] == pytest.approx((3 * (0.95 - 2 / 3) + 0.35) / 4)


def test_statistics_find_duplicates_within_and_between_splits(sample, tmp_path):
    again = helpers.questions(
        [str(t).upper() for t in sample[0].dialogue.turns], ("New?", "a", "b")
    )
    helpers.write_dream(tmp_path / "train.json", [*sample[:3], *again])
    helpers.write_dream(tmp_path / "test.json", sample[2:5])
    described = data_statistics.describe(tmp_path)
    assert described["duplicates"] == {
        "within train": {"dialogues": 1, "questions": 0},
        "test, also in train": {"dialogues": 1, "questions": 1},
        "within test": {"dialogues": 0, "questions": 0},
    }
    assert "brackets" not in data_statistics.render(described)


def test_a_blank_answer_casts_no_vote_and_is_counted(sample):
    def blanked(result, *places):
        blank = {"prediction": None, "scores": (0, 0, 0)}
        rows = [replace(x, **blank) if n in places else x for n, x in enumerate(result.rows)]
        return Predictions.from_rows(rows, {key: result.metrics[key] for key in about})

    about = "name", "data", "data_hash", "split", "logits", "config"
    first, second = (predictions(sample[:2], each, each) for each in [(9, 0, 0), (0, 1, 0)])
    for mode in ("vote", "mean"):
        result = ensemble([blanked(first, 0, 1), blanked(first, 0, 1), blanked(second, 1)], mode)
        assert [row.prediction for row in result.rows] == [1, None]
    header, _, row = (line.split("|")[-4:-1] for line in summary([result]).splitlines())
    assert dict(zip(map(str.strip, header), map(int, row), strict=True)) == {
        "ties": 0,
        "truncated": 0,
        "blank": 1,
    }
