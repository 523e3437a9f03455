import csv
import io
import shutil
import subprocess

import numpy as np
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
    lines = Table(ROWS[:3], "Two\nlines").latex().splitlines()
    assert lines[0].endswith("Two lines") and lines[2].endswith(r"\begin{tabular}{lrr}")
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


def assert_fits_an_article(tables, folder):
    if not shutil.which("pdflatex") or subprocess.call(["kpsewhich", "booktabs.sty"]):
        pytest.skip("install LaTeX, with booktabs")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (folder / "paper.tex").write_text("\n\n".join([preamble, *tables, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder, check=True)
    assert "Overfull" not in (folder / "paper.log").read_text(errors="replace")


def test_a_table_fits_an_article_whatever_its_size_and_its_names(tmp_path):
    rng, tables = np.random.default_rng(0), [Table(ROWS).latex()]
    words = ["cpu", "MMLU", "train.learning_rate=0.001", "WWW" * 9, "/data/a_b/", "[5%]", "a mom"]

    def text():
        return " ".join(rng.choice(words, rng.integers(1, 6)))

    for _ in range(20):
        height, width, names = rng.integers([1, 1, 1], [60, 12, 3])
        header = [" ".join(rng.choice(words, rng.integers(1, 3))) for _ in range(names + width)]
        figures = [Number(100, 10.0, True), Number(-11, high=-10), Number(1e-99, form=".2g"), ""]
        cells = [figures[n] for n in rng.integers(4, size=width)]
        rows = [[*(text() for _ in range(names)), *cells] for _ in range(height)]
        tables.append(Table([header, *rows], names=names).latex())
        assert tables[-1].count("100.0") == height * cells.count(figures[0])
    wrapped = Table([["System", *"abcdefgh"], ["FTLM++ on GPT without pretraining", *["1.0"] * 8]])
    assert r"without pretraining\strut" in wrapped.latex()
    assert_fits_an_article(tables, tmp_path)
