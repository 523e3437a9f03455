"""A file's other columns reach plug-ins as `Question.extra`."""

import csv
import json
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dream_jax import UserError
from dream_jax.data.mixtures import Portion, TrainingData
from dream_jax.data.option_order import rotations, shuffled
from dream_jax.data.sources import load_questions
from dream_jax.data.types import data_hash, extra_hash, without_dialogues
from dream_jax.evaluation.evidence import variants
from tests.data import forms

TALK = "M: Tea?\nW: Yes."
ASKED = {"question": "What?", "choice": ["Tea.", "Milk."], "answer": "Tea."}
EXTRA = {"Evidence turn": 1, "weight": 0.5}
ROW = {"dialogue": TALK} | ASKED


def load(tmp_path, value):
    (tmp_path / "quiz.json").write_text(json.dumps(value))
    return load_questions(tmp_path / "quiz.json")


@pytest.mark.parametrize(
    "value",
    [
        ROW | EXTRA | {"blank": None},
        [[TALK.split("\n"), [ASKED | EXTRA], "1"]],
        {"dialogue": TALK, "weight": 0.5, "questions": [ASKED | {"Evidence turn": 1}]},
        {"dialogue": TALK, "questions": {name: [v] for name, v in (ASKED | EXTRA).items()}},
        {"article": TALK, "questions": ["What?"], "options": [["a", "b"]], "answers": ["A"]}
        | EXTRA,
    ],
)
def test_json_layouts(tmp_path, value):
    assert [each.extra for each in load(tmp_path, value)] == [EXTRA]


def test_tables(tmp_path):
    pq.write_table(pa.Table.from_pylist([ROW | EXTRA]), tmp_path / "quiz.parquet")
    assert load_questions(tmp_path / "quiz.parquet")[0].extra == EXTRA
    assert forms.load(tmp_path, [ROW | EXTRA], "xlsx")[0].extra == EXTRA
    with (tmp_path / "quiz.csv").open("w") as file:
        csv.writer(file).writerows([["dialogue", "question", "A", "B", "wt"], [TALK, *"?xy", 0.5]])
    assert load_questions(tmp_path / "quiz.csv")[0].extra == {"wt": "0.5"}


def test_only_their_own_hash_sees_them(tmp_path):
    plain, light, heavy = (load(tmp_path, ROW | each) for each in ({}, {"w": 1}, {"w": 2}))
    assert data_hash(plain) == data_hash(light) == data_hash(heavy)
    assert len({extra_hash(each) for each in (plain, light, heavy)}) == 3


def test_they_survive_mixing_and_reordering(tmp_path):
    questions = load(tmp_path, ROW | EXTRA)
    data = TrainingData(questions, [], [Portion(questions, Fraction(2))], shuffle_options=True)
    changed = [*data.epoch(1), *rotations(questions), *without_dialogues(questions)]
    assert [each.extra for each in changed] == [EXTRA] * 5


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_a_list_follows_the_options_or_the_turns_that_it_fits(tmp_path, form):
    shares = {"Tea.": 0.9, "Milk.": 1e-05}
    row = ROW | {"teacher": [*shares.values()], "said": [1, 2]}
    longer = row | {"dialogue": f"{TALK}\nM: Here.", "said": [1, 2, 3]}
    questions = forms.load(tmp_path, [row, longer], form)
    for each in [*rotations(questions), *shuffled(questions * 5, np.random.default_rng(0))]:
        assert list(map(float, each.extra["teacher"])) == [shares[text] for text in each.options]
        assert list(map(int, each.extra["said"]))[:2] == [1, 2]
    shorter = [list(map(int, each.extra["said"])) for each in variants(questions)]
    assert shorter == [[2], [1], [2, 3], [1, 3], [1, 2]]
    with pytest.raises(UserError, match=r"'teacher'.*options, and turns too"):
        rotations(questions[:1])
