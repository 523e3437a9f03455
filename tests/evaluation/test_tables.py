import csv
import io
import shutil
import subprocess

import pytest

from dream_jax.evaluation.tables import Number, Table

ROWS = [
    ["System", "Accuracy (%)", "p"],
    ["[a]_b & 5%", Number(57.64, 0.44, marked=True), Number(0.000012, form=".2g")],
    ["=1+1", Number(-0.01), ""],
    ["*\\end{x} #$~^<>| --y\n\ncafé", "diverged", Number(2040, form=",")],
]


def test_markdown_and_latex_show_the_mean_its_spread_and_its_mark():
    assert " 57.6 ± 0.4* | 1.2e-05 |" in Table(ROWS).markdown()
    lines = Table(ROWS, "Two\nlines").latex().splitlines()
    assert lines[1:4] == ["% Two lines", r"\begin{tabular}{lrr}", r"\toprule"]
    assert lines[6:8] == [
        r"{[}a]\_b \& 5\% & $57.6 \pm 0.4$\rlap{$^*$} & $1.2 \cdot 10^{-5}$ \\",
        r"=1+1 & $0.0$ &  \\",
    ]


def test_a_spreadsheet_gets_numbers_as_numbers_and_text_as_text():
    text = Table(ROWS[:3]).csv().removeprefix("\ufeff")
    assert list(csv.reader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["System", "Accuracy (%)", "Accuracy (%): spread", "Accuracy (%): significant", "p"],
        ["[a]_b & 5%", 57.64, 0.44, "*", 0.000012],
        ["'=1+1", -0.01, "", "", ""],
    ]


def test_latex_compiles_a_table_whatever_its_names_hold(tmp_path):
    if not shutil.which("pdflatex") or subprocess.call(["kpsewhich", "booktabs.sty"]):
        pytest.skip("install LaTeX, with booktabs")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{Table(ROWS).latex()}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    assert (tmp_path / "paper.pdf").exists()
