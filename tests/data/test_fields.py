"""The layouts of the usual public sets, with rows of our own, and the flags for any other."""

# ruff: noqa: C408  (dict() keeps a row to one line)

import json
import subprocess
import sys

import pytest

from dream_jax import UserError, load_questions
from dream_jax.data import sources
from dream_jax.data.rows import NO_QUESTION
from tests.data import forms

TEXT, ASKED = "Ann has two cats, and Bo has one.", "How many are there?"
OPTIONS = ["2", "3", "1"]  # Numbers, so that an index mistaken for a text shows.


def columns(pattern, marks):
    return {pattern.format(mark): option for mark, option in zip(marks, OPTIONS, strict=True)}


def marked(n):
    return "123" if n == 1 else "ABC"


# Each gives the row whose answer is option n, from 0.
FLAT = {
    "RACE": lambda n: dict(
        example_id="high1.txt", article=TEXT, answer="ABC"[n], question=ASKED, options=OPTIONS
    ),
    "DREAM": lambda n: dict(
        id=n, dialogue_id="1", dialogue=[TEXT], question=ASKED, choice=OPTIONS, answer=OPTIONS[n]
    ),
    "CosmosQA": lambda n: dict(
        id=f"x{n}", context=TEXT, question=ASKED, **columns("answer{}", "012"), label=n
    ),
    "MuTual": lambda n: dict(answers="ABC"[n], options=OPTIONS, article=TEXT, id=f"dev_{n}"),
    "SocialIQa": lambda n: dict(
        context=TEXT, question=ASKED, **columns("answer{}", "ABC"), label=f"{n + 1}\n"
    ),
    "MMLU": lambda n: dict(question=ASKED, subject="sums", choices=OPTIONS, answer=n),
    "HellaSwag": lambda n: dict(
        ind=n, activity_label="Pets", ctx_a="Ann", ctx=TEXT, endings=OPTIONS, label=str(n)
    ),
    "SWAG": lambda n: dict(startphrase=TEXT, sent1="Ann", **columns("ending{}", "012"), label=n),
    "Belebele": lambda n: dict(
        question_number=1,
        flores_passage=TEXT,
        question=ASKED,
        **columns("mc_answer{}", "123"),
        correct_answer_num=str(n + 1),
    ),
    "QuAIL": lambda n: dict(
        context_id="f1", context=TEXT, question=ASKED, answers=OPTIONS, correct_answer_id=n
    ),
    "ReClor": lambda n: dict(context=TEXT, question=ASKED, answers=OPTIONS, label=n, id_string="v"),
    "LogiQA": lambda n: dict(context=TEXT, query=ASKED, options=OPTIONS, correct_option=n),
    "LogiQA 2": lambda n: dict(id=n, answer=n, text=TEXT, question=ASKED, options=OPTIONS),
}
NESTED = {
    "ARC": lambda n: dict(
        id=f"x{n}",
        question=ASKED,
        choices={"text": OPTIONS, "label": list(marked(n))},
        answerKey=marked(n)[n],
    ),
    "OpenBookQA": lambda n: dict(
        id=f"x{n}",
        question={
            "stem": ASKED,
            "choices": [{"text": t, "label": m} for t, m in zip(OPTIONS, "CAB", strict=True)],
        },
        answerKey="CAB"[n],
    ),
    "MCTest": lambda n: dict(
        story=TEXT, question=ASKED, answer_options=columns("{}", "ABC"), answer="ABC"[n]
    ),
    "RACE's files": lambda n: dict(
        answers=["ABC"[n]], options=[OPTIONS], questions=[ASKED], article=TEXT, id="high1.txt"
    ),
    "C3": lambda n: dict(
        documents=[TEXT],
        document_id="m1",
        questions={"question": [ASKED], "answer": [OPTIONS[n]], "choice": [OPTIONS]},
    ),
    "QuALITY": lambda n: dict(
        article=TEXT, questions=[{"question": ASKED, "options": OPTIONS, "gold_label": n + 1}]
    ),
}


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in FLAT for form in forms.FORMATS]
    + [(name, form) for name in NESTED for form in ("jsonl", "parquet")],
)
def test_public_layouts(name, form, tmp_path):
    rows = list(map((FLAT | NESTED)[name], range(3)))
    passage = [] if name in ("MMLU", "ARC", "OpenBookQA") else [TEXT]
    asked = NO_QUESTION if name in ("MuTual", "HellaSwag", "SWAG") else ASKED
    assert [
        (list(map(str, q.dialogue.turns)), q.text, list(q.options), q.label)
        for q in forms.load(tmp_path, rows, form)
    ] == [(passage, asked, OPTIONS, n) for n in range(3)]


@pytest.mark.parametrize("name", [name for name in FLAT | NESTED if name != "LogiQA 2"])
def test_one_row_of_a_set_with_columns_of_its_own_is_enough(name, tmp_path):
    assert forms.labels(forms.load(tmp_path, [(FLAT | NESTED)[name](1)])) == [1]


def test_piqa(tmp_path):
    (tmp_path / "valid-labels.lst").write_text("1\n")
    forms.write(tmp_path / "valid.jsonl", [dict(id="x", goal=ASKED, sol1="a", sol2="b")])
    assert [(q.text, q.options, q.label) for q in load_questions(tmp_path)] == [
        (ASKED, ("a", "b"), 1)
    ]


def test_a_race_passage_with_no_questions_is_passed_over(tmp_path):
    row = NESTED["RACE's files"](2)
    rows = [row | {"questions": [], "options": [], "answers": []}, row]
    assert forms.labels(forms.load(tmp_path, rows)) == [2]


OWN = [{"Gespräch": "M: Hi.", "q": ASKED, "left": "a", "right & co": "b", "Lösung": 1}]
MAPPED = (
    "?answers=index1&dialogue=gespräch&question=q&choice=left&choice=right+%26+co&answer=Lösung"
)


@pytest.mark.parametrize("form", forms.FORMATS)
def test_other_names_are_listed_and_can_be_mapped(form, tmp_path):
    with pytest.raises(UserError, match=r"'Gespräch', 'q', 'left', 'right & co', 'Lös.*--field="):
        forms.load(tmp_path, OWN, form)
    (question,) = forms.load(tmp_path, OWN, form, MAPPED)
    assert (question.text, question.options, question.label) == (ASKED, ("a", "b"), 0)
    with pytest.raises(UserError, match=r"--field=answer=key names no column.*'Lösung'"):
        forms.load(tmp_path, OWN, form, MAPPED.replace("Lösung", "key"))


@pytest.mark.parametrize(("field", "column"), [("dialogue", "context"), ("question", "query")])
def test_a_missing_field_needs_the_users_word(field, column, tmp_path, capsys):
    row = FLAT["LogiQA"](0)
    row["other"] = row.pop(column)
    with pytest.raises(UserError, match=f"pass --field={field}= if there is none"):
        forms.load(tmp_path, [row])
    forms.load(tmp_path, [row], options=f"?{field}=")
    assert "read these columns: 'other'" in capsys.readouterr().err


def test_options_follow_a_name_but_a_real_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = tmp_path / "why?answers=text & 100%"
    odd.mkdir()
    forms.write(odd / "dev.jsonl", [FLAT["ReClor"](1)])
    assert forms.labels(load_questions(odd.name)) == [1]
    name = sources.data_name(f"{odd.name}?answers=index1")
    assert name == f"{odd}?answers=index1" and forms.labels(load_questions(name)) == [0]
    for data, message in [
        ("a.csv?answers=leter", "Did you mean 'letter'"),
        ("a.csv?qestion=q", "Did you mean 'question'"),
        ("a.csv?answer=a&answer=b", "two columns"),
        ("a.csv?answers=text", r"no data at 'a\.csv'"),
        ("dream?answers=text", "needs neither"),
    ]:
        with pytest.raises(UserError, match=message):
            load_questions(data)


def test_the_flags_reach_the_reader_and_stats_replaces_only_its_own_file(tmp_path):
    data, output = forms.write(tmp_path / "own.csv", OWN), tmp_path / "stats.json"
    command = [sys.executable, "-m", "dream_jax.launch.stats", f"--data={data}?question=left"]
    command += ["--answers=index1", "--field=dialogue=Gespräch", "--field=question=q"]
    command += ["--field=choice=left", "--field=choice=right & co", "--field=answer=Lösung"]
    done = subprocess.run([*command, f"--output={output}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(output.read_text())["splits"]["file"]["Questions"] == 1
    done = subprocess.run([*command, f"--output={data}"], capture_output=True, text=True)
    assert "will not be replaced" in done.stderr and "Gespräch" in data.read_text()
