"""A workbook's cells are read as its user sees them."""

import datetime
import io
import re
import zipfile

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from dream_jax import UserError, load_questions
from dream_jax.data.formats import workbooks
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


ACCOUNTS = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.5, "0%", "50%"),
        (0.125, "0%", "13%"),
        (5, '0"%"', "5%"),
        (5, r"0\%", "5%"),
        (12.5, "0.00", "12.50"),
        (1.005, "0.00", "1.01"),
        (7, "000", "007"),
        (1200, r'"$"#,##0.00_);[Red]\("$"#,##0.00\)', "$1,200.00"),
        (-5, r'"$"#,##0.00_);[Red]\("$"#,##0.00\)', "($5.00)"),
        (-5, '"$"0.00', "-$5.00"),
        (0, ACCOUNTS, "$-"),
        ("Free", ACCOUNTS, "Free"),
        (3, r"#,##0.00\ [$€-407]", "3.00 €"),
        (4, 'General" km"', "4 km"),
        ("Ann", '"Dr "@', "Dr Ann"),
        (2.5, "General", "2.5"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-5, "General", "0.00001"),
        (datetime.time(9, 30), "h:mm", "9:30"),
        (True, "General", "TRUE"),
        (CellRichText("1", TextBlock(InlineFont(vertAlign="superscript"), "st")), "General", "1st"),
    ],
)
def test_numbers_and_times_keep_their_look(value, number_format, shown, tmp_path):
    assert option(value, number_format, tmp_path) == shown


@pytest.mark.parametrize(
    ("value", "number_format", "cause"),
    [
        (46000, "d-mmm", "is a date"),
        (0.5, "# ?/?", "rare format"),
        (5000, "0,", "rare format"),
        (5, "[>3]0;0.0", "rare format"),
        (-5, "0;[Red]0", "rare format"),
        (-0.001, "$0.00", "rare format"),
        (1 / 3, "General", "a long number"),
        ("=5+5", "General", "no saved value"),
        ("#REF!", "General", "shows the error #REF!"),
        (CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "2")), "@", "raised"),
        (CellRichText("Go", TextBlock(InlineFont(strike=True), " not")), "@", "struck-out"),
    ],
)
def test_a_look_that_we_cannot_give_is_refused(value, number_format, cause, tmp_path):
    with pytest.raises(UserError, match=f"cell C2, .*{cause}"):
        option(value, number_format, tmp_path)


def rewritten(book, folder, *changes):
    """With XML that openpyxl does not write."""
    book.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(folder / "dev.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            new.writestr(name, text)
    return load_questions(folder)


def test_a_formula_is_read_by_the_value_that_excel_saved(tmp_path):
    book = workbook(HEADER, ["M: Hi.", "Which?", "=5-5", "No.", "B"])
    zero = "<v ?/>|<v></v>", "<v>0</v>"
    assert rewritten(book, tmp_path, zero, ('fullCalcOnLoad="1"', ""))[0].options == ("0", "No.")
    with pytest.raises(UserError, match="cell C2, is a formula with no saved value"):
        rewritten(book, tmp_path, zero)


def test_another_countrys_date_is_not_read_as_its_number(tmp_path):
    book = workbook(HEADER, ["M: Hi.", "Which?", "Soon", 46000, "B"])
    book.active["C2"].number_format = book.active["D2"].number_format = "0.00"
    with pytest.raises(UserError, match="cell D2, is a date"):
        rewritten(book, tmp_path, ('numFmtId="2"', 'numFmtId="31"'))


def test_what_is_hidden_is_not_read(tmp_path, capsys):
    book = workbook(HEADER, ["M: Hi.", "Old?", "x", "y", "B"], [None, "New?", "x", "y", "B"])
    book.active.merge_cells("A2:A3")
    book.active["F1"], book.active["F3"] = "Hint", "y"
    book.active.row_dimensions[2].hidden = book.active.column_dimensions["F"].hidden = True
    assert not read(book, tmp_path)[0].extra
    assert [(q.text, str(*q.dialogue.turns)) for q in read(book, tmp_path)] == [("New?", "M: Hi.")]
    assert "1 hidden rows" in capsys.readouterr().err
    book.active.column_dimensions.group("D", "E", hidden=True)
    with pytest.raises(UserError, match="cell D1, is in a hidden column"):
        read(book, tmp_path)


def test_no_sheet_is_dropped_or_joined(tmp_path):
    book = workbook(HEADER, ["M: Hi.", "Which?", "x", "y", "B"])
    more = book.copy_worksheet(book.active)
    more.title = "test"
    for _ in ("with a header", "and without"):
        with pytest.raises(UserError, match="'Sheet', 'test'"):
            read(book, tmp_path)
        more.delete_rows(1)


def test_limits_count_filled_cells(tmp_path, monkeypatch):
    book = workbook(HEADER, ["M: Hi.", "Which?", "x", "y", "B"])
    book.active["XFD1048576"].number_format = "0%"
    merged = "</sheetData>", '</sheetData><mergeCells><mergeCell ref="H1:Z1048576"/></mergeCells>'
    monkeypatch.setattr(workbooks, "MAX_CELLS", 10)
    assert len(rewritten(book, tmp_path, merged)) == 1
    book.active["F1"] = "Note"
    with pytest.raises(UserError, match="over the limit of 10 filled cells"):
        read(book, tmp_path)
    (tmp_path / "dev.xlsx").write_text("dialogue,question")
    with pytest.raises(UserError, match="not a readable workbook"):
        load_questions(tmp_path)


def test_an_export_beside_its_workbook_is_the_split(tmp_path, capsys):
    forms.write(tmp_path / "dev.csv", [dict(zip(HEADER, "pqxyA", strict=True))])
    assert [each.text for each in read(workbook(HEADER), tmp_path)] == ["q"]
    assert "without 'dev.xlsx'" in capsys.readouterr().err
