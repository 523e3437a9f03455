"""A file's answers are read in one way, decided from all its rows."""

import pytest

from dream_jax import UserError, load_questions
from tests.data import forms

WORDS, NUMBERS, LETTERS = ["Tea.", "Milk.", "Water."], ["2", "4", "1"], ["C", "A", "B"]


def table(*asked, column="answer"):
    return [
        {"dialogue": "M: Hi.", "question": "Which?", "choices": options, column: answer}
        for options, answer in asked
    ]


@pytest.mark.parametrize("form", forms.FORMATS)
@pytest.mark.parametrize(
    ("asked", "labels", "said"),
    [
        ([(WORDS, 0), (NUMBERS, 2), (NUMBERS, 1)], [0, 2, 1], "indices from 0"),
        ([(WORDS, 3), (NUMBERS, 2), (NUMBERS, 1)], [2, 1, 0], "indices from 1"),
        ([(WORDS, 0.0), (NUMBERS, None), (NUMBERS, 2.0)], [0, None, 2], "indices from 0"),
        ([(WORDS, "A"), (LETTERS, "B"), (LETTERS, "(c)")], [0, 1, 2], "letters"),
        ([(WORDS, "\uff10"), (NUMBERS, "\uff12")], [0, 2], "indices from 0"),
        ([(WORDS, "milk"), (NUMBERS, "2"), (LETTERS, "A")], [1, 0, 1], None),
        ([(NUMBERS, 4), (NUMBERS, 2)], [1, 0], None),
        ([(["x", "x", "y"], "y"), (["2.", "1."], "2")], [2, 0], None),
        ([(WORDS, -1), (NUMBERS, -1)], [None, None], "none is known"),
        ([(["1", "-1"], -1)], [1], None),
    ],
)
def test_all_the_rows_decide(asked, labels, said, form, tmp_path, capsys):
    assert forms.labels(forms.load(tmp_path, table(*asked), form)) == labels
    told = capsys.readouterr().err
    assert said in told if said else not told


@pytest.mark.parametrize(
    ("rows", "readings"),
    [
        (table((WORDS, 1), (WORDS, 2)), {"index0": [1, 2], "index1": [0, 1]}),
        (table((LETTERS, "A")), {"text": [1], "letter": [0]}),
        (table((LETTERS, "A"), column="answerKey"), {"text": [1], "letter": [0]}),
        (table((["1", "0"], "0")), {"text": [1], "index0": [0]}),
        (table((["1", "0"], 0), column="label"), {"text": [1], "index0": [0]}),
    ],
)
def test_two_forms_that_disagree_are_refused_until_a_flag_settles_it(rows, readings, tmp_path):
    with pytest.raises(UserError, match=" or ".join(f"--answers={form}" for form in readings)):
        forms.load(tmp_path, rows)
    for form, labels in readings.items():
        assert forms.labels(forms.load(tmp_path, rows, options=f"?answers={form}")) == labels


def test_numbered_columns_bear_on_where_an_index_starts(tmp_path):
    def row(first):
        options = {f"option {first + n}": text for n, text in enumerate(WORDS)}
        return [{"dialogue": "M: Hi.", "question": "Which?", **options, "answer": 1}]

    assert forms.labels(forms.load(tmp_path, row(0), "csv")) == [1]
    with pytest.raises(UserError, match=r"is option 2 or option 1. Pass --answers=index0 or"):
        forms.load(tmp_path, row(1), "csv")


def test_dreams_layout_writes_the_text_unless_it_writes_a_number(tmp_path):
    def entry(answer):
        return [[["M: Hi."], [{"question": "Which?", "choice": NUMBERS, "answer": answer}], "1"]]

    assert forms.labels(forms.load(tmp_path, entry("2"))) == [0]
    with pytest.raises(UserError, match="--answers="):
        forms.load(tmp_path, entry(2))


@pytest.mark.parametrize("form", forms.FORMATS)
def test_an_answer_in_a_list(form, tmp_path):
    rows = table((WORDS, ["Milk."]), (WORDS, ["Tea."]))
    assert forms.labels(forms.load(tmp_path, rows, form)) == [1, 0]
    with pytest.raises(UserError, match="has 2 right answers"):
        forms.load(tmp_path, table((WORDS, [0, 1])), form)


def test_labels_in_a_file_beside_the_questions(tmp_path):
    data = forms.write(tmp_path / "dev.jsonl", table(*[(WORDS, None)] * 3))
    (tmp_path / "dev-labels.lst").write_bytes(b"3\r\n1\r\n2\r\n\r\n")
    assert forms.labels(load_questions(tmp_path)) == forms.labels(load_questions(data)) == [2, 0, 1]
    (tmp_path / "dev-labels.lst").write_text("3\n1\n")
    with pytest.raises(UserError, match="has 2 lines for 3 questions"):
        load_questions(tmp_path)


def test_forms_may_mix_only_where_no_row_reads_two_ways(tmp_path):
    typed = [(WORDS, "Milk."), (NUMBERS, "2"), (WORDS, "C")]
    assert forms.labels(forms.load(tmp_path, table(*typed))) == [1, 0, 2]
    with pytest.raises(UserError, match=r"line 3: 'answer' is 'C'.*other answers are the options'"):
        forms.load(tmp_path, table(*typed, (LETTERS, "A")))
    with pytest.raises(UserError, match=r"line 2: 'answer' is '1'"):
        forms.load(tmp_path, table((WORDS, "Tea."), (WORDS, 1)))
    with pytest.raises(UserError, match=r"line 3: 'answer' is '3'.*3 options.*indices from 0"):
        forms.load(tmp_path, table((WORDS, 0), (WORDS, 0), (WORDS, 3)))
    with pytest.raises(UserError, match=r"line 1: .*With --answers=letter"):
        forms.load(tmp_path, table(*typed), options="?answers=letter")


def test_shards_decide_together_and_other_files_may_differ(tmp_path, capsys):
    forms.write(tmp_path / "dev-0-of-2.jsonl", table((WORDS, 1)))
    forms.write(tmp_path / "dev-1-of-2.jsonl", table((WORDS, 3)))
    for _ in range(2):
        assert forms.labels(load_questions(tmp_path)) == [0, 2]
    assert capsys.readouterr().err.count("\n") == 1
    (tmp_path / "test").mkdir()
    forms.write(tmp_path / "test/a.jsonl", table((WORDS, "A"), (LETTERS, "A")))
    forms.write(tmp_path / "test/b.jsonl", table((WORDS, "Tea."), (LETTERS, "A")))
    assert forms.labels(load_questions(tmp_path, "test")) == [0, 0, 0, 1]


@pytest.mark.parametrize("form", forms.FORMATS)
def test_a_null_never_hides_a_filled_field(form, tmp_path):
    first = {"dialogue": None, "context": "M: Hi.", "question": "Which?", "choice": None}
    first |= {"options": WORDS, "answer": None, "label": "B"}
    second = first | {"dialogue": "W: Bye.", "answer": "C"}
    questions = forms.load(tmp_path, [first, second], form)
    assert [(str(q.dialogue.turns[0]), q.label) for q in questions] == [
        ("M: Hi.", 1),
        ("W: Bye.", 2),
    ]
