import contextlib
import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dream_jax import UserError, load_questions
from dream_jax.data import cells, sources
from dream_jax.data.fields import Reading
from dream_jax.data.formats import json_files, tables
from dream_jax.data.rows import to_questions
from dream_jax.data.types import data_hash

TURNS = ["M: It's 10:40, isn't it?", 'W: Yes; the "café" shut.']
ROWS = [
    {"question": "What's the time?", "choice": ["10:40.", "11:00."], "answer": "10:40."},
    {"question": "What does she say?", "choice": ["No.", "Hi, Ann.", "Yes."], "answer": "Yes."},
]
FLAT = [{"dialogue_id": "7", "dialogue": TURNS} | row for row in ROWS]
DREAM = json.dumps([[TURNS, ROWS, "7"]], ensure_ascii=False, indent=1)


def as_csv(rows=FLAT, marks="ABC", **dialect):
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n", **dialect)
    writer.writerow(
        ["dialogue_id", "dialogue", "question", *(f"option {m}" for m in marks), "answer"]
    )
    for row in rows:
        options = [*row["choice"], ""][:3]
        writer.writerow(
            [
                row["dialogue_id"],
                "\n".join(row["dialogue"]),
                row["question"],
                *options,
                row["answer"],
            ]
        )
    return buffer.getvalue()


def answered(*answers):
    return [row | {"answer": answer} for row, answer in zip(FLAT, answers, strict=True)]


RACE = {"id": "7", "article": "\n".join(TURNS), "answers": ["A", "C"]}
RACE |= {"questions": [r["question"] for r in ROWS], "options": [r["choice"] for r in ROWS]}
FORMATS = {
    "dream.json": DREAM,
    "rows.json": json.dumps(FLAT, ensure_ascii=False),
    "labels.json": json.dumps([row | {"label": 1} for row in FLAT], ensure_ascii=False),
    "rows.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in FLAT),
    "lines.json": "\n".join(json.dumps(row, ensure_ascii=False) for row in FLAT),
    "race.txt": json.dumps(RACE, ensure_ascii=False),
    "sheet.csv": as_csv(),
    "sheet.txt": as_csv(delimiter="\t"),
}
HABITS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: f"\n{text}\n\n",
    "stray spaces": lambda text: text.replace("the time?", "the  time?\u00a0"),
    "curly apostrophes": lambda text: text.replace("'", "\u2019"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "bold labels": lambda text: text.replace("W: ", "**W:** "),
    "label case": lambda text: text.replace("W: ", "w:"),
    "full-width colon": lambda text: text.replace("M: ", "M\uff1a"),
    "header case": lambda text: text.replace("question", "QUESTION").replace(
        "dialogue_id", "Dialogue ID"
    ),
}


@pytest.fixture
def read(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_questions(tmp_path / name)

    return run


def assert_is_the_example(questions):
    assert [
        (q.dialogue.id, q.index, q.text, list(q.options), q.label, q.target) for q in questions
    ] == [
        ("7", 0, ROWS[0]["question"], ROWS[0]["choice"], 0, None),
        ("7", 1, ROWS[1]["question"], ROWS[1]["choice"], 2, "W"),
    ]
    assert questions[0].dialogue is questions[1].dialogue
    assert list(map(str, questions[0].dialogue.turns)) == TURNS


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_survives_how_people_save_it(name, habit, read):
    assert_is_the_example(read(name, HABITS[habit](FORMATS[name])))


@pytest.mark.parametrize(
    "text",
    [
        as_csv(delimiter=";"),
        as_csv(delimiter="\t"),
        as_csv().replace("\n7,", "\n7.0,").replace("M: ", "\x1b[32mM: "),
        as_csv(quoting=csv.QUOTE_ALL),
        "My quiz, week 2\n,,,\n" + as_csv() + ",,,,,,\n",
        f"```csv\n{as_csv()}```\n",
        as_csv(answered("a", "(C)")),
        as_csv(answered("10:40", "yes")),
        as_csv(answered(0, 2.0)),
        as_csv(answered(0, 2), marks="123"),
        as_csv(answered(1, 3), marks="123"),
    ],
)
def test_spreadsheets(text, read):
    assert_is_the_example(read("sheet.csv", text))


def test_parquet_shards_and_race_folders_are_splits(tmp_path):
    for n, row in enumerate(FLAT):
        path = tmp_path / f"validation-0000{n}-of-00002.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | {"id": n}]), path)
    (tmp_path / "test/high").mkdir(parents=True)
    (tmp_path / "test/high/7.txt").write_text(json.dumps(RACE))
    assert_is_the_example(load_questions(tmp_path, "dev"))
    assert_is_the_example(load_questions(tmp_path, "test"))
    with pytest.raises(UserError, match="has no train split"):
        load_questions(tmp_path, "train")
    (tmp_path / "test.csv").write_text(as_csv())
    with pytest.raises(UserError, match=r"'test', 'test\.csv', which are more than one"):
        load_questions(tmp_path, "test")


def broken(**changes):
    return json.dumps([FLAT[0], FLAT[1] | changes])


BROKEN = {
    r"a.json, record 2: 'answer' is 'Perhaps'": broken(answer="Perhaps"),
    r"record 2: 'answer' is '3'.*options' text": broken(answer=3),
    r"record 2: 'question' is missing": broken(question=" "),
    r"record 2: 'choice' must be a list of 2 to 26": broken(choice=["Yes."]),
    r"'choice' must be a list of 2 to 26": broken(choice=["Yes."] * 27),
    r"'choice 2' must be text, not list": broken(choice=["Yes.", ["No."]]),
    r"'choice 1' is over the limit of 100,000": broken(choice=["x" * 100_001, "Yes."]),
    r"'dialogue' is over the limit of 10,000 turns": broken(dialogue=["M: Hi"] * 10_001),
    r"'dialogue' must be a list of turns": broken(dialogue=[1]),
    r"record 2: the text holds a broken Unicode escape": broken(question="\ud800"),
    r"record 1 \(dialogue 7\), question 2: 'choice'": DREAM.replace('"Hi, Ann."', "null").replace(
        "null", '"a",' * 30 + '"b"'
    ),
    r"a.json, dialogue 1 has no questions": '[[["M: Hi"], [], "1"]]',
    r"nested far deeper": "[" * 100_000,
    r"line 1, is not JSON at": '[{"a": 1,}]',
    r"'answer' stands twice": '[{"Answer": 1, "answer": 2}]',
    r"'a' stands twice": '[{"a": 1, "a": 2}]',
    r"a.json holds no questions": "[]",
    r"a.json, line 1, is not UTF-8": '["é"]'.encode("latin-1"),
}
BROKEN_SHEETS = {
    r"a.csv holds no questions": "\n",
    r"the columns are 'a', 'b'. The usual ones are": "a,b\n1,2",
    r"line 4: 'choice 2' is missing": as_csv().replace('"Hi, Ann."', ""),
    r"line 4 has a cell under no heading": as_csv().replace('"Hi, Ann."', "Hi, Ann."),
    r"line 4 has fewer cells": as_csv().replace('"Hi, Ann.",', ""),
    r"both indices from 0 and indices from 1": as_csv(answered(1, 2)[1:], marks="123"),
    r"with no gaps": as_csv(marks="ABD"),
    r"'answer' stands twice": as_csv().replace("dialogue_id", "answer"),
}


@pytest.mark.parametrize("message", [*BROKEN, *BROKEN_SHEETS])
def test_a_broken_file_is_refused_with_its_place_and_cause(message, read):
    with pytest.raises(UserError, match=message):
        read(
            *(
                ("a.json", BROKEN[message])
                if message in BROKEN
                else ("a.csv", BROKEN_SHEETS[message])
            )
        )


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(sources.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="over the limit"):
        load_questions(tmp_path / "huge.json")


def test_a_long_question_loads(read):
    assert len(read("a.json", broken(question="Why? " * 2000))[1].text) == 9999


def test_the_cure_for_excels_unicode_text_works(read):
    with pytest.raises(UserError, match="Save the file as UTF-8"):
        read("a.txt", FORMATS["sheet.txt"].encode("utf-16"))
    assert_is_the_example(read("a.txt", FORMATS["sheet.txt"].encode("utf-8")))


def test_control_characters_never_reach_a_terminal(read):
    assert read("a.json", broken(question="Why\x1b[2J?"))[1].text == "Why [2J?"


def test_a_column_that_is_not_read_is_named(read, capsys):
    read("a.csv", as_csv().replace("answer", "solution"))
    assert "these columns: 'solution' (--field=answer=" in capsys.readouterr().err


def parsed(name, text, form="text"):
    reading = Reading(form)
    found = (
        tables.rows(text, name, reading.field_of) if ".csv" in name else json_files.rows(text, name)
    )
    return to_questions([found], reading, name)


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=12).filter(cells.clean)
ROW = st.fixed_dictionaries(
    {
        "dialogue_id": TEXT,
        "dialogue": st.lists(TEXT.map(cells.clean), min_size=1, max_size=3),
        "question": TEXT,
        "choice": st.lists(TEXT, min_size=2, max_size=3),
    }
).map(lambda row: row | {"answer": row["choice"][-1]})


@settings(max_examples=50)
@given(st.lists(ROW, min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_any_questions_read_the_same_from_csv_and_json(rows, separator):
    from_csv = parsed("a.csv", as_csv(rows, delimiter=separator))
    from_json = parsed("a.json", json.dumps(rows))
    assert len(from_csv) == len(rows) and data_hash(from_csv) == data_hash(from_json)


EDIT = st.tuples(st.integers(0, 400), st.integers(0, 9), st.text('",;\n[]{}:0aA\0 ', max_size=3))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=40)
@given(edits=st.lists(EDIT, min_size=1, max_size=4))
def test_a_mangled_file_is_read_or_refused_but_never_crashes(name, edits):
    text = FORMATS[name]
    for at, removed, added in edits:
        text = text[:at] + added + text[at + removed :]
    with contextlib.suppress(UserError):
        questions = parsed(name, text, form="")
        assert all(len(each.options) > 1 and each.dialogue.turns for each in questions)
