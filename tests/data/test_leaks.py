"""What recurs in dev or test reaches neither training nor the shots."""

import dataclasses
import json

import pytest

from dream_jax import Question, UserError, load_questions
from dream_jax.data.types import data_hash
from dream_jax.prompting.prompts import shot_questions
from dream_jax.prompting.shots import drawn_shots, refuse_repeats
from dream_jax.workflows.overlap_report import overlap
from dream_jax.workflows.training_data import load_training_data
from tests import helpers

DEV, TEST = (load_questions("sample", split) for split in ("dev", "test"))
FRESH = Question.from_text("M: Is the ferry on time? W: It sank.", "Is it?", ["No.", "Yes."], 0)


def loaded(data, **keys):
    return load_training_data(helpers.tiny({f"train.{k}": v for k, v in keys.items()}), data)


def texts(questions):
    return [question.text for question in questions]


def test_a_mixed_in_set_loses_what_recurs_in_dev_or_test(sample, tmp_path, capsys):
    leaky = helpers.write_dream(tmp_path / "leaky.json", load_questions([DEV[0], FRESH, TEST[0]]))
    data, hashes = loaded("sample", mix=str(leaky))
    assert texts(data.epoch(0)) == texts([*sample, FRESH])
    assert "3 questions recur in dev or test, and are left out" in capsys.readouterr().out
    whole, other_hashes = loaded("sample", mix=str(leaky), keep_mixed_overlap=True)
    assert len(whole.epoch(0)) == len(sample) + 3 and hashes != other_hashes
    with pytest.raises(UserError, match="leaves none"):
        loaded("sample", mix=str(helpers.write_dream(tmp_path / "dev.json", DEV)))


def test_a_sets_own_split_stays_whole_unless_asked(sample):
    data = {"train": [*sample, DEV[0], TEST[0]], "dev": DEV, "test": TEST}
    assert len(loaded(data)[0].train) == len(sample) + 2
    assert data_hash(loaded(data, drop_overlap=True)[0].train) == data_hash(sample)


def test_a_test_split_that_cannot_be_read_stops_only_a_run_that_needs_it(sample, tmp_path):
    helpers.write_dream(tmp_path / "train.json", sample)
    (tmp_path / "test.json").write_text("[broken")
    assert len(loaded(tmp_path)[0].train) == len(sample)
    with pytest.raises(UserError, match=r"test\.json"):
        loaded(tmp_path, drop_overlap=True)


def test_with_no_passage_the_question_and_its_options_are_compared(tmp_path):
    gas = {"question": "Which gas do plants take in by day?", "choices": ["Carbon dioxide", "Neon"]}
    sea = {"question": "Which sea is the saltiest?", "choices": ["The Dead Sea", "The Baltic"]}
    again = {"question": "Which gas do plants take in by day", "choices": gas["choices"][::-1]}
    for split, rows in (("train", [gas, sea]), ("dev", [again])):
        rows = [row | {"subject": "science", "answer": 0} for row in rows]
        (tmp_path / f"{split}.json").write_text(json.dumps(rows))
    assert texts(loaded(tmp_path, drop_overlap=True)[0].train) == [sea["question"]]
    assert overlap(tmp_path, "train", tmp_path)["dialogue_ids"] == ["1"]


def shots(count, source):
    config = helpers.tiny({"model.shots": count, "model.shots_from": str(source)})
    return shot_questions(drawn_shots(config, None))


def test_shots_never_recur_in_dev_or_test(tmp_path):
    for split, some in (("train", [*DEV, FRESH, *TEST]), ("dev", DEV), ("test", TEST)):
        helpers.write_dream(tmp_path / f"{split}.json", load_questions(some))
    assert texts(shots(1, tmp_path)) == [FRESH.text]
    with pytest.raises(UserError, match="has 1 training dialogues"):
        shots(2, tmp_path)


def test_shots_from_the_questions_that_are_scored_are_refused(tmp_path):
    drawn = shots(2, helpers.write_dream(tmp_path / "quiz.json", DEV))
    renamed = [dataclasses.replace(q, index=9, options=q.options[::-1]) for q in DEV]
    with pytest.raises(UserError, match=r"2 of these 20 .*--config.model.shots_from"):
        refuse_repeats(drawn, renamed)
    refuse_repeats(drawn, TEST)
