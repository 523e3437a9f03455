"""Small whole files, each of which a careless reader gets wrong without a word."""

import json

import pytest

from dream_jax import Question, Turn, UserError, load_questions
from dream_jax.data.types import data_hash
from tests.data import forms

TALK = ["W: Shall we walk?", "M: Let's ride.", "W: Fine."]
NAMED = ["Ida: Shall we walk?", "Omar: Let's ride.", "Una: Fine.", "Omar: Good."]
WAYS = ["On foot.", "By bus.", "By car."]
SHEET = "dialogue,question,option A,option B,option C,answer\n"


def row(dialogue=TALK, question="How will the man go?", choices=WAYS, **answer):
    return json.dumps({"dialogue": dialogue, "question": question, "choices": choices} | answer)


def read(folder, name, *lines):
    (folder / name).write_text("\n".join(lines))
    return load_questions(folder / name)


def race(options, answer):
    return json.dumps({"article": "Go.", "question": "How?", "options": options, "answer": answer})


LABELS = {
    "index_beside_numbers.jsonl": ([row(label=0), row(choices=["1", "7", "5"], label=1)], [0, 1]),
    "letter_beside_letters.csv": ([SHEET, "Go.,How?,x,y,z,C", "Go.,Bus?,B,C,A,A"], [2, 0]),
    "race_with_letters.jsonl": ([race([*"DCBA"], "B"), race([*WAYS, "By air."], "D")], [1, 3]),
    "null_beside_a_label.jsonl": ([row(answer=None, label="B")], [1]),
    "other_names.csv": (["context,question,answer0,answer1,label", "Go.,How?,x,y,1"], [1]),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels(name, tmp_path, capsys):
    lines, labels = LABELS[name]
    assert forms.labels(read(tmp_path, name, *lines)) == labels
    assert "the answers are read as" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        (["A)four", "B)six", "C)eight"], "B"),
        (["(a) four", "(b) six", "(c) eight"], "six"),
        (["A. four", "B. six", "C. eight", ""], "B. six"),
        (["A.four", "B.six", "C.eight"], "(b)"),
        (["1. four", "2. six", "3. eight"], 2),
        (["four", "six", "eight", None], "B) six"),
        ({"A": "four", "B": "six", "C": "eight", "D": " "}, "B"),
        ("(A) four (B) six (C) eight", "B"),
        ("a ) four , b ) six , c ) eight", "b"),
        ("1. four\n2. six\n3. eight", "six"),
    ],
)
def test_marks_and_blank_last_options_are_left_out(options, answer, tmp_path):
    (question,) = read(tmp_path, "a.jsonl", row(choices=options, answer=answer))
    assert (question.options, question.label) == (("four", "six", "eight"), 1)
    made = Question.from_text(TALK, question.text, options, "six")
    assert (made.options, made.label) == (question.options, 1)


@pytest.mark.parametrize(
    "options",
    [
        ("A.D. 40", "B.C. 40"),
        ("A. Smith", "J. Jones"),
        ("1.5", "2.25"),
        ("1:30", "2:15"),
        ("1. Mai", "2. Mai"),
        ("(1) only", "(2) and (3)"),
    ],
)
def test_what_only_looks_like_a_mark_stays(options, tmp_path):
    assert read(tmp_path, "a.jsonl", row(choices=options))[0].options == options


@pytest.mark.parametrize(
    "cell", ["(A) x (C) y", "(A) x (B) y (C) both (A) and (B)", "x or y", "1.5 2.5"]
)
def test_options_in_one_cell_need_marks_that_run_in_order(cell, tmp_path):
    with pytest.raises(UserError, match="must be a list of 2 to 26"):
        read(tmp_path, "a.jsonl", row(choices=cell))


@pytest.mark.parametrize(
    "lines",
    [
        ["Baking at home: Warm the oven. Then: weigh the flour."],
        ["Home baking: Warm the oven."],
        ["A Day Out: We took the train."],
        ["Ingredients: two eggs", "Tips for cooks: beat them"],
    ],
)
def test_a_heading_is_no_speaker(lines):
    assert Question.from_text(lines, "Why?", WAYS).dialogue.turns == tuple(
        Turn("", x) for x in lines
    )


TURNS = {
    "list_in_a_cell.csv": (SHEET + "\"['W: Go?', 'M: No.']\",Why?,x,y,z,A", "W M", None),
    "one_line.jsonl": (row("f : shall we walk ? m : no , ride . f : fine ."), "F M F", "M"),
    "one_item.jsonl": (row(["\n".join(TALK)]), "W M W", "M"),
    "times.jsonl": (
        row([f"[01:1{n}:05] {turn}" for n, turn in enumerate(NAMED)], "How will Omar go?"),
        "Ida Omar Una Omar",
        "Omar",
    ),
    "numbers.jsonl": (
        row([f"{n}. {turn}" for n, turn in enumerate(NAMED, 1)], "How will Omar go?"),
        "Ida Omar Una Omar",
        "Omar",
    ),
    "long_turn.jsonl": (
        row("Ida: " + "The path is far too muddy. " * 20 + "Omar: Ride.", "How will Omar go?"),
        "Ida Omar",
        "Omar",
    ),
    "capitals.jsonl": (
        row(["CFO: Go?", "D'Arcy: No.", "McCoy: Ride.", "MCCOY: Now.", "man: Oh.", "MAN: Yes."]),
        "CFO D'Arcy McCoy McCoy Man Man",
        "Man",
    ),
    "pronoun.jsonl": (
        row([*TALK, "Omar: No."], "Where is Omar's car, in his view?"),
        "W M W Omar",
        "Omar",
    ),
}


@pytest.mark.parametrize("name", TURNS)
def test_speakers_and_targets(name, tmp_path):
    text, speakers, target = TURNS[name]
    (question,) = read(tmp_path, name, text)
    assert [turn.speaker for turn in question.dialogue.turns] == speakers.split()
    assert question.target == target


def test_a_speakers_capitals_are_no_part_of_the_hash(tmp_path):
    hashes = {data_hash(read(tmp_path, "a.json", row([f"{name}: Go."]))) for name in ("CFO", "Cfo")}
    assert len(hashes) == 1


def test_two_stray_quotes(tmp_path):
    with pytest.raises(UserError, match="a stray quote makes one row of 2 lines"):
        read(tmp_path, "a.csv", SHEET, 'Go.,"Fare is?,x,y,z,A', 'Go.,Is it 9"?,u,v,w,C')


@pytest.mark.parametrize(
    ("shards", "message"),
    [(["0-of-3", "1-of-3"], "Shard 2 is missing"), (["0-of-1", "0-of-2", "1-of-2"], "Keep one")],
)
def test_a_missing_shard_and_two_exports(shards, message, tmp_path):
    for shard in shards:
        (tmp_path / f"dev-{shard}.jsonl").write_text(row(label="A"))
    with pytest.raises(UserError, match=message):
        load_questions(tmp_path)
