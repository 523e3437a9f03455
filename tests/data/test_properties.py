"""Any table, written in any form, reads back equal or is refused."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from dream_jax import UserError, load_questions
from tests.data import forms

SAID = st.text("ab 1,;|\"'\\[é你", max_size=8).map(lambda text: " ".join(f"x{text}.".split()))
TURNS = st.lists(st.tuples(st.sampled_from(["M", "W"]), SAID), min_size=1, max_size=2).map(
    lambda more: [f"{name}: {text}" for name, text in [("M", "Hi."), ("W", "Oh."), *more]]
)
OPTION = st.sampled_from(["0", "1", "2", "3", "A", "B", "C", "Tea.", 'a "b", c'])
ROW = st.tuples(
    TURNS, SAID, st.lists(OPTION, min_size=3, max_size=3, unique=True), st.integers(0, 2)
)

DIALOGUES = {
    "list": lambda turns: turns,
    "lines": "\n".join,
    "one line": " ".join,
    "one item": lambda turns: ["\n".join(turns)],
    "JSON": json.dumps,
    "printed": repr,
    "timed, on one line": lambda turns: " ".join(f"[10:15] {turn}" for turn in turns),
    "numbered": lambda turns: [f"{n}. {turn}" for n, turn in enumerate(turns)],
    "timed": lambda turns: [f"[00:0{n}] {turn}" for n, turn in enumerate(turns)],
}
CHOICES = {
    "choices": lambda options: {"choices": options},
    "answers": lambda options: {"answers": options},
    "from 0": lambda options: {f"answer{n}": each for n, each in enumerate(options)},
    "from 1": lambda options: {f"Option {n + 1}": each for n, each in enumerate(options)},
    "letters": lambda options: dict(zip("ABC", options, strict=True)),
}
ANSWERS = {
    "text": lambda options, n: options[n],
    "letter": lambda options, n: "ABC"[n],
    "index0": lambda options, n: n,
    "index1": lambda options, n: n + 1,
}


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as told:
        yield Path(folder), told


@settings(max_examples=40)
@given(
    st.lists(ROW, min_size=1, max_size=4),
    st.sampled_from(["dialogue", "Context", "passage", "text"]),
    st.sampled_from(["answer", "label", "answerKey"]),
    *(st.sampled_from(list(each)) for each in (DIALOGUES, CHOICES, ANSWERS, forms.FORMATS)),
)
def test_any_table_in_any_form(table, passage, key, dialogue, choices, answers, form):
    rows = [
        {passage: DIALOGUES[dialogue](turns), "question": asked}
        | CHOICES[choices](options)
        | {key: ANSWERS[answers](options, label)}
        for turns, asked, options, label in table
    ]

    def read(options=""):
        questions = forms.load(folder, rows, form, options)
        return [
            (list(map(str, q.dialogue.turns)), q.text, list(q.options), q.label) for q in questions
        ]

    with scratch() as (folder, told):
        assert read(f"?answers={answers}") == table
        try:
            if read() != table:
                # Columns numbered from 0 are taken at their word, which the note reports.
                assert (choices, answers) == ("from 0", "index1")
                assert "indices from 0" in told.getvalue()
        except UserError as error:
            assert "--answers=" in str(error)


@settings(max_examples=20)
@given(st.integers(1, 4), st.sets(st.integers(0, 3), min_size=1), st.sampled_from(forms.FORMATS))
def test_shards_are_read_in_order_if_all_are_there(count, present, form):
    with scratch() as (folder, _):
        for n in present:
            row = {"dialogue": "M: Hi", "question": f"Q{n}", "A": "x", "B": "y"}
            forms.write(folder / f"dev-{n:05}-of-{count:05}.{form}", [row])
        try:
            asked = [question.text for question in load_questions(folder)]
        except UserError:
            asked = None
    is_whole = present in ({*range(count)}, {*range(1, count + 1)})
    assert asked == ([f"Q{n}" for n in sorted(present)] if is_whole else None)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 9)), max_size=3))
def test_stray_quotes_anywhere_never_change_the_count_of_rows(strays):
    cells = [[f"M: Hi {n}", f"Why {n}?", f"a{n}", f"b{n}", "AB"[n % 2]] for n in range(4)]
    for row, column, at in strays:
        at = 0 if at > 6 else at
        cells[row][column] = f'{cells[row][column][:at]}"{cells[row][column][at:]}'
    with scratch() as (folder, _), contextlib.suppress(UserError):
        (folder / "a.csv").write_text(
            "\n".join(["dialogue,question,A,B,answer", *map(",".join, cells)])
        )
        assert forms.labels(load_questions(folder / "a.csv")) == [0, 1, 0, 1]


NAME = st.sampled_from(
    [
        "dialogue",
        "question",
        "questions",
        "choices",
        "answers",
        "label",
        "text",
        "stem",
        "A",
        "B",
        "id",
    ]
)
VALUE = st.recursive(
    st.sampled_from([None, True, 0, 1, "", "A", "M: a", "['a', 'b']"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAME, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(NAME, VALUE, max_size=3))
def test_any_values_are_read_or_refused_but_never_crash(changes):
    row = {"dialogue": "M: Hi", "question": "Why?", "choices": ["a", "b"], "label": 0} | changes
    with scratch() as (folder, _), contextlib.suppress(UserError):
        assert all(len(each.options) > 1 for each in forms.load(folder, [row]))
