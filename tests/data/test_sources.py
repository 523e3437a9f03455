"""What names data: flags, folders with a built-in set's name, and lists from Python."""

import subprocess
import sys

import pytest

from dream_jax import Question, UserError, load_questions
from dream_jax.data import sources
from dream_jax.data.types import data_hash
from tests import helpers
from tests.data import forms
from tests.launch.reading import read_flags

TALK, OPTIONS = ["M: Tea?", "W: Milk, please."], ["Tea.", "Milk."]


@pytest.mark.parametrize("name", ["sample", "dream"])
def test_a_local_folder_wins_over_a_built_in_set(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert sources.data_name(name) == name
    assert "holds no split" in capsys.readouterr().err
    row = {"dialogue": TALK, "question": "Mine?", "choice": OPTIONS, "answer": 1}
    forms.write(tmp_path / name / "dev.jsonl", [row])
    assert [(q.text, q.label) for q in load_questions(f"{name}?answers=index1")] == [("Mine?", 0)]
    assert sources.data_name(name) == str(tmp_path / name)
    assert sources.available_splits(name) == ["dev"]
    assert "not as the built-in set" in capsys.readouterr().err


def test_answers_and_fields_apply_to_each_data_set():
    given = ["--data=a", "--data=b?question=q", "--answers=letter", "--field=answer=key"]
    flags = read_flags("evaluate", *given).FLAGS
    assert flags.data == ["a?answers=letter&answer=key", "b?answers=letter&question=q&answer=key"]


def test_questions_from_strings_equal_those_from_a_file(tmp_path):
    asked = [(TALK, "What does she want?", "Milk."), (["W: Hi."], "Who?", 0), (TALK, "And he?", 0)]
    made = load_questions([Question.from_text(d, q, OPTIONS, a, {"n": 1}) for d, q, a in asked])
    rows = [
        {"dialogue": d, "question": q, "choice": OPTIONS, "answer": OPTIONS[a == "Milk."]}
        for d, q, a in asked
    ]
    read = forms.load(tmp_path, rows)
    assert data_hash(made) == data_hash(read) and made[0].dialogue is made[2].dialogue
    assert [(str(q), q.target) for q in made] == [(str(q), q.target) for q in read]
    assert made[0].extra == {"n": 1}
    assert Question.from_text(None, "Who?", OPTIONS).dialogue.turns == ()


def test_a_list_keeps_its_names_and_makes_repeats_distinct(sample):
    assert load_questions(sample[1::2]) == sample[1::2]
    assert len(set(map(str, load_questions(sample + sample)))) == 2 * len(sample)
    assert load_questions({"train": sample[:2], "dev": sample[2:4]}) == sample[2:4]


def test_bad_lists_and_answers_are_refused(sample):
    for data, message in [
        ([], "empty"),
        ([{"question": "Who?"}], "holds a dict"),
        ({"train": sample}, "no dev split"),
        ({"valid": sample}, "Unknown split"),
    ]:
        with pytest.raises(UserError, match=message):
            load_questions(data)
    for answer in (2, -1, "Gin.", "1"):
        with pytest.raises(UserError, match="option's text, or its index from 0"):
            Question.from_text(TALK, "Who?", OPTIONS, answer)


def test_the_parser_needs_only_the_standard_library():
    script = "import dream_jax.data.types, dream_jax.data.words"
    subprocess.run([sys.executable, "-S", "-c", script], cwd=helpers.ROOT, check=True)
