"""What names data: flags, folders with a built-in set's name, and lists from Python."""

import dataclasses
import math
import subprocess
import sys

import pytest

from dream_jax import Question, UserError, load_questions
from dream_jax.data import sources
from dream_jax.data.types import Dialogue, data_hash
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


def test_one_file_is_split_by_dialogue_the_same_way_every_time(sample, tmp_path):
    copy = dataclasses.replace(sample[0], dialogue=Dialogue("copy", sample[0].dialogue.turns))
    whole, count = [*sample, copy], len({each.dialogue for each in sample})

    def said(some, shares, split):
        name = f"{helpers.write_dream(tmp_path / 'a.json', some)}?{shares}"
        return [each.dialogue.turns for each in load_questions(name, split)]

    train, dev, test = (said(whole, "dev=0.2&test=0.1", split) for split in sources.SPLITS)
    assert len(train + dev + test) == len(whole)
    assert sum(len(set(each)) for each in (train, dev, test)) == count
    assert (len(set(dev)), len(set(test))) == (math.ceil(count / 5), math.ceil(count / 10))
    assert said(whole[::-1], "test=0.1", "test") == test[::-1]
    assert sources.data_name("/a.json?test=.10&dev=0.2") == "/a.json?dev=0.2&test=0.1"
    assert sources.available_splits(f"{tmp_path}/a.json?test=0.1") == ["train", "test"]
    for shares, message in [
        ("dev=15", "between 0 and 1"),
        ("dev=0.5&test=0.5", "none to train on"),
        ("test=0.1", "no dev split"),
    ]:
        with pytest.raises(UserError, match=message):
            said(whole, shares, "dev")


def test_a_split_that_one_file_lacks_is_refused(sample, tmp_path):
    quiz, test = (helpers.write_dream(tmp_path / f"{x}.json", sample) for x in ("quiz", "test"))
    assert len(load_questions(test, "test")) == len(load_questions(quiz)) == len(sample)
    with pytest.raises(UserError, match="one file, with no test split"):
        load_questions(quiz, "test")
    with pytest.raises(UserError, match="one file, with no dev split"):
        read_flags("evaluate", f"--data={quiz}", "--split=dev")


def test_a_files_own_column_gives_a_text_for_each_question(tmp_path):
    row = {"dialogue": TALK, "question": "Who?", "choice": OPTIONS}
    asked = forms.load(tmp_path, [row | {"Topic name": x} for x in (" tea ", None, 3, ["a", "b"])])
    assert sources.column_values(asked, "topic_name") == ["tea", "", "3", "a, b"]
    with pytest.raises(UserError, match=r"no column 'level'.*'Topic name'"):
        sources.column_values(asked, "level")
