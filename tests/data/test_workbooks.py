"""A workbook's cells are read as its user sees them."""

import datetime

import openpyxl
import pytest

from dream_jax import UserError, load_questions
from tests.data import forms

HEADER = ["Dialogue", "Question", "A", "B", "Answer"]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def read(book, folder):
    book.save(folder / "dev.xlsx")
    return load_questions(folder)


def test_a_title_blank_rows_a_merged_dialogue_and_a_sheet_of_notes(tmp_path):
    first = [None, "M: Tea?_x000D_\nW: Milk.", "Who?", "He", "She", "B"]
    book = workbook(["Week 2"], [], [None, *HEADER], first, [None, None, "When?", 9, 10, "A"])
    book.active.merge_cells("A1:F1")
    book.active.merge_cells("B4:B5")
    book.create_sheet("Notes", 0).append(["Marked on Friday"])
    one, other = read(book, tmp_path)
    assert list(map(str, one.dialogue.turns)) == ["M: Tea?", "W: Milk."]
    assert other.dialogue is one.dialogue
    assert (one.label, other.options, other.label) == (1, ("9", "10"), 0)


def option(value, number_format, folder):
    book = workbook([*HEADER, "Added"], ["M: Hi.", "Which?", value, "No.", "B", datetime.date.max])
    book.active["C2"].number_format = number_format
    return read(book, folder)[0].options[0]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.5, "0%", "50%"),
        (0.125, "0%", "13%"),
        (12.5, "0.00", "12.50"),
        (1200, r'"$"#,##0.00_);[Red]\("$"#,##0.00\)', "$1,200.00"),
        (2.5, "General", "2.5"),
        (datetime.time(9, 30), "h:mm", "9:30"),
        (True, "General", "TRUE"),
    ],
)
def test_numbers_and_times_keep_their_look(value, number_format, shown, tmp_path):
    assert option(value, number_format, tmp_path) == shown


@pytest.mark.parametrize(("value", "number_format"), [(46000, "d-mmm"), (0.5, "# ?/?")])
def test_a_look_that_we_cannot_give_is_refused(value, number_format, tmp_path):
    with pytest.raises(UserError, match=r"row 2: 'choice 1' is stored as a date.*as CSV"):
        option(value, number_format, tmp_path)


def test_no_sheet_is_dropped_or_joined(tmp_path):
    book = workbook(HEADER, ["M: Hi.", "Which?", "x", "y", "B"])
    book.copy_worksheet(book.active).title = "test"
    with pytest.raises(UserError, match="'Sheet', 'test'"):
        read(book, tmp_path)


def test_damaged_and_boundless_workbooks_are_refused(tmp_path):
    book = workbook(HEADER)
    book.active["XFD1048576"] = "x"
    with pytest.raises(UserError, match="over the limit"):
        read(book, tmp_path)
    (tmp_path / "dev.xlsx").write_text("dialogue,question")
    with pytest.raises(UserError, match="not a readable workbook"):
        load_questions(tmp_path)


def test_an_export_beside_its_workbook_is_the_split(tmp_path, capsys):
    forms.write(tmp_path / "dev.csv", [dict(zip(HEADER, "pqxyA", strict=True))])
    assert [each.text for each in read(workbook(HEADER), tmp_path)] == ["q"]
    assert "without 'dev.xlsx'" in capsys.readouterr().err
