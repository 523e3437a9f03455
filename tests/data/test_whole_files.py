"""Nothing is merged or dropped, and no small file unpacks to fill the memory."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dream_jax import UserError, load_questions
from dream_jax.data.formats import parquet
from dream_jax.data.sources import available_splits
from tests.data import forms

ROW = {"dialogue": ["M: Hi."], "question": "Which?", "choice": ["x", "y"], "answer": "x"}
HEADER = "dialogue,question,A,B,answer\n"


def read_sheet(folder, text):
    (folder / "a.csv").write_text(HEADER + text)
    return load_questions(folder / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        'M: Hi,"Cool is?,a,b,A\nM: Yo,What is 6"?,c,d,B\n',
        'M: Hi,"Cool is?,a,b,A\nM: Oh,Why?,e,f,A\nM: Yo,Is it 6",c,d,B\n',
        '"M: Hi,Why?,a,b,a\nM: It is 6",How?,c,d,B\n',
        '"M: Hi\nW: Oh",Why?,"a,b,A\nM: Yo,How?,6",d,B\n',
        'M: Hi,Why?,a,b,"A\nM: Yo,How?,c,d,B\n',
    ],
)
def test_stray_quotes_never_swallow_a_row(text, tmp_path):
    with pytest.raises(UserError, match="line 2: a stray quote"):
        read_sheet(tmp_path, text)


def test_quotes_that_lose_nothing_are_read(tmp_path):
    rows = '"M: Well, a, b, c, A\nW: Oh" ,Is it 6"?,a,b,A\n'
    first, second = read_sheet(tmp_path, f'{rows}{HEADER}M: Yo,"""Cool"" is?",c,d,B\n')
    assert (len(first.dialogue.turns), first.text, second.text) == (2, 'Is it 6"?', '"Cool" is?')
    with pytest.raises(UserError, match="line 2: a stray quote would be lost"):
        read_sheet(tmp_path, 'M: Yo,"Cool" is?,c,d,B\n')


@pytest.mark.parametrize("inner", ["", "dev/"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("dev-0-of-2.json dev-1-of-2.json", None),
        ("dev-1-of-2-ab.json dev-2-of-2-cd.json", None),
        ("dev-0-of-3.json dev-2-of-3.json", "Shard 1 is missing"),
        ("dev-1-of-2.json", "Shard 0 is missing"),
        ("dev-0-of-2.json dev-1-of-2.json dev-2-of-2.json", "more than 2"),
        ("dev-0-of-1.json dev-0-of-2.json dev-1-of-2.json", "more than one export"),
        ("dev-0-of-2.json dev-1-of-3.json", "more than one export"),
        ("dev-0-of-1-ab.json dev-0-of-1-cd.json", "more than one export"),
        ("dev-0-of-1.json dev-0-of-1.csv", "more than one export"),
        ("dev.json dev-0-of-1.json", "more than one export"),
        ("dev.json dev.csv", "more than one export"),
    ],
)
def test_a_split_is_one_whole_export(names, message, inner, tmp_path):
    (tmp_path / inner).mkdir(exist_ok=True)
    for name in names.split():
        forms.write(tmp_path / inner / name, [ROW])
    if message:
        with pytest.raises(UserError, match=message):
            load_questions(tmp_path)
    else:
        assert len(load_questions(tmp_path)) == 2


def test_an_empty_shard_and_a_file_left_out_are_named(tmp_path, capsys):
    for name in ("dev-0-of-2.json", "dev_part2.json"):
        forms.write(tmp_path / name, [ROW])
    (tmp_path / "dev-1-of-2.json").touch()
    with pytest.raises(UserError, match=r"dev-1-of-2\.json is empty.*put a blank line"):
        load_questions(tmp_path)
    (tmp_path / "dev-1-of-2.json").write_text("\n")
    assert len(load_questions(tmp_path)) == 1
    assert "without 'dev_part2.json'" in capsys.readouterr().err


def test_parquet_that_repeats_a_long_text_is_refused_in_little_memory(tmp_path):
    repeats = pa.DictionaryArray.from_arrays([0] * 5_000, ["M: " + "word " * 180_000])
    in_one_row = pa.ListArray.from_arrays([0, len(repeats)], repeats)
    for n, column in enumerate([repeats, in_one_row, pa.StructArray.from_arrays([repeats], ["a"])]):
        path = tmp_path / f"{n}.parquet"  # Each is 4.5 GB once it is unpacked.
        pq.write_table(pa.table({"dialogue": column}), path, store_schema=False, compression="zstd")
        assert path.stat().st_size < 25_000
    script = """
import pathlib, sys, dream_jax, pyarrow
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        dream_jax.load_questions(path)
    except dream_jax.UserError as error:
        print(error)
assert pyarrow.default_memory_pool().max_memory() < 2**25
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.count("unpacks to over the limit") == 3


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_is_measured_in_every_encoding(encoding, tmp_path, monkeypatch):
    table = pa.Table.from_pylist([ROW | {"dialogue": ["M: " + "word " * 2_000]}] * 100)
    settings = {"use_dictionary": False, "column_encoding": encoding} if encoding else {}
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=30, **settings)
    monkeypatch.setattr(parquet, "MAX_FILE_BYTES", 1_100_000)
    assert len(load_questions(tmp_path / "a.parquet")) == 100
    for limit, value in [("MAX_FILE_BYTES", 900_000), ("MAX_VALUES", 499), ("MAX_ROWS", 99)]:
        monkeypatch.setattr(parquet, limit, value)
        with pytest.raises(UserError, match=f"unpacks to over the limit of {value:,}"):
            load_questions(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("name", "split"),
    [("tests.jsonl", "test"), ("val.it.jsonl", "dev"), ("ARC-Easy-Train.json", "train")],
)
def test_a_split_is_found_by_a_word_of_its_name(name, split, tmp_path):
    for each in (name, "contest.json", "train_and_dev.json", "dev_labels.txt"):
        forms.write(tmp_path / each, [ROW])
    assert available_splits(tmp_path) == [split] and len(load_questions(tmp_path, split)) == 1
    forms.write(tmp_path / f"{split}.zh.json", [ROW])
    if name != "tests.jsonl":
        with pytest.raises(UserError, match="Keep one"):
            load_questions(tmp_path, split)
