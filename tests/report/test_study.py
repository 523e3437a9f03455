"""Six systems with seeds, on two splits: the paper's main table, and one figure in every format."""

import csv
import dataclasses
import json
import re
import statistics

import numpy as np
import pytest

from dream_jax import UserError, load_questions
from dream_jax.data.types import Answer
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import plots
from dream_jax.report.page import write_report
from tests.evaluation.test_tables import assert_fits_an_article
from tests.report.conftest import Report, opened

NAMES = [
    "cpu",
    "encoder",
    "theirs",
    *(f"gpu model.lora_rank={n} train.rows=16" for n in (4, 8, 16)),
]
TOPICS = ["Work", "=Travel & food", "", "School"]


@pytest.fixture(scope="module")
def study(report, tmp_path_factory):
    """`theirs` has one seed and no test, leaves 5 questions blank, and may have seen anything."""
    folder, rng, runs = tmp_path_factory.mktemp("study"), np.random.default_rng(0), {}
    (folder / "annotation").mkdir()
    labels = "".join(f"dev{n}\t1\t{each}\n" for n, each in enumerate(["m", "s", "al", "c"] * 9))
    for n in (1, 2):
        (folder / f"annotation/annotator{n}_dev.txt").write_text(labels)
    for split in ("dev", "test"):
        lines = (
            {"dialogue_id": f"{split}{n}", "dialogue": ["W: Hi."] * (n % 25 + 1)}
            | {"question": "What does the woman say?" if n % 2 else "Who?", "answer": "A"}
            | {"choice": ["Yes", "Hi" if n % 3 else "No"], "topic": TOPICS[n % 4]}
            for n in range(100)
        )
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        questions = load_questions(folder, split)
        for number, name in enumerate(NAMES):
            for seed in range(3) if name != "theirs" else range(split == "dev"):
                config = {"train.seed": seed, "model.lora_rank": number}
                about = {"name": name, "data": str(folder), "split": split, "logits": True}
                about |= {"config": report.runs["b"].metrics["config"] | config}
                about |= {"step": 1000 + 200 * seed, "inputs": report.runs["b"].metrics["inputs"]}
                scores = rng.normal([number / 3, 0], size=(100, 2)).round(1).tolist()
                made = Predictions.from_answers(questions, list(map(Answer, scores)), about)
                rows = [dataclasses.replace(x, seen=n < 7) for n, x in enumerate(made.rows)]
                if name == "theirs":
                    blank = [dataclasses.replace(x, prediction=None) for x in made.rows]
                    rows = blank[:5] + made.rows[5:]
                run = Predictions.from_rows(rows, about | {"data_hash": made.metrics["data_hash"]})
                run.write(folder / f"runs/{number}/{seed}/{split}")
                runs.setdefault((name, split), []).append(run)
    sets = [(str(folder), "dev"), (str(folder), "test")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "draw", lambda _: {})
        write_report([folder / "runs"], sets, folder / "report.html", "Topic")
    return Report(folder, load_questions(folder), runs)


@pytest.fixture
def page(tab, study):
    yield from opened(tab, study)


def table(study, name):
    with open(study.folder / f"report_tables/{name}.csv", encoding="utf-8-sig") as file:
        return {row["System"]: row for row in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)}


def test_the_overview_has_each_system_on_each_split_over_its_seeds(study):
    rows = table(study, "overview")
    assert sorted(rows) == sorted(NAMES)
    for (name, split), runs in study.runs.items():
        seeds, title = [100 * run.metrics["accuracy"] for run in runs], f"{study.folder} {split}"
        assert rows[name][title] == pytest.approx(statistics.mean(seeds))
        if len(seeds) > 1:
            assert rows[name][f"{title}: spread"] == pytest.approx(statistics.stdev(seeds))
    assert (rows["theirs"][f"{study.folder} test"], rows["theirs"]["Trained on"]) == ("", "unknown")
    assert rows["cpu"][f"{study.folder} test: significant"] == "*"


def test_the_tables_count_what_was_trained_on_and_left_blank(study):
    rows = table(study, "accuracy")
    assert (rows["cpu"]["Trained on"], rows["cpu"]["Blank"]) == (7, "")
    assert (rows["theirs"]["Trained on"], rows["theirs"]["Blank"]) == ("unknown", 5)
    for path in study.folder.glob("report_tables/*.tex"):
        assert "unknown" in path.read_text(), path


def test_accuracy_is_given_by_a_column_of_the_data(study, page, tmp_path):
    row = table(study, "by_column")["cpu"]
    for n, topic in enumerate(["Work", "'=Travel & food", "(blank)", "School"]):
        right = [
            x.prediction == x.label for run in study.runs["cpu", "dev"] for x in run.rows[n::4]
        ]
        assert row[f"{topic} (n = 25)"] == pytest.approx(100 * statistics.mean(right))
    page.click("#column th a:has-text('Travel')")
    assert page.inner_text("#count") == "25 of 100 questions"
    sets = [(str(study.folder), "dev")]
    with pytest.raises(UserError, match="topic"):
        write_report([study.folder / "runs"], sets, tmp_path / "r.html", "subject")


def latex_figures(text):
    """Each row's figures, through all the parts of a table, as the page would write them."""
    rows = {}
    for part in re.findall(r"(?s)\\midrule\n(.*?)\\bottomrule", text):
        for line in part.splitlines():
            line = re.sub(r"\\parbox.*?\\strut |\\strut}|\\allowbreak{}", "", line)
            line = re.sub(r" \\cdot 10\^{-(\d+)}", lambda power: f"e-{power[1]:0>2}", line)
            line = line.replace(r"\rlap{$^*$}", "*").replace(r"\pm", "±").replace("{,}", ",")
            cells = [cell.strip() for cell in re.sub(r"[$\\]", "", line).split("&")]
            names = [cell for cell in cells if cell in NAMES]
            rows.setdefault(tuple(names), list(names)).extend(cells[len(names) :])
    return list(rows.values())


def test_every_figure_on_the_page_is_that_of_its_latex_and_its_json(study, page):
    page.click("#pairs summary")
    shown = {}
    for path in study.folder.glob("report_tables/*.tex"):
        shown[path.stem] = page.locator(f"#table-{path.stem} tbody tr").evaluate_all("""rows =>
            rows.map(row => [...row.cells].map(cell => cell.textContent.split(" of ")[0]))""")
        assert shown[path.stem] == latex_figures(path.read_text()), path
        page.click(f"#sources-{path.stem} summary")
        assert page.input_value(f"#sources-{path.stem} textarea") == path.read_text()
    assert len(shown) == page.locator("[id^=table-]").count() == 9
    with page.expect_download() as download:
        page.click("text=Save overview.csv")
    saved = (study.folder / "report_tables/overview.csv").read_bytes()
    assert download.value.path().read_bytes() == saved

    def points(*shares):
        return [f"{100 * share:z.1f}" for share in shares if share is not None]

    def accuracy(mean, deviation):
        return " ± ".join(points(mean, deviation))

    whole = json.loads((study.folder / "report.json").read_text())
    figures = whole["systems"]
    for n, name in enumerate(figures["names"]):
        own = {key: next((x for x in rows if x[0] == name), None) for key, rows in shown.items()}
        own = {key: [cell.rstrip("*") for cell in row[1:]] for key, row in own.items() if row}
        result, unseen = figures["overall"]["systems"][n], figures["unseen"][n]
        assert own["accuracy"] == [
            accuracy(result["accuracy"], result["deviation"]),
            " to ".join(points(*result["interval"])),
            *(["3", "1000, 1200, 1400"] if name != "theirs" else ["", "1000"]),
            str(figures["trained_on"][n] or "unknown"),
            points(unseen["accuracy"])[0] if unseen else "",
            *(str(figures[key][n] or "") for key in ("ties", "blank")),
        ]
        for key in (key for key in shown if key.startswith("by_")):
            results = (group["systems"][n] for group in figures[key])
            assert own[key] == [accuracy(x["accuracy"], x["deviation"]) for x in results]
        found = figures["calibration"][name]
        assert own["calibration"] == points(found["confidence"], result["accuracy"], found["error"])
        sets = (each.get(name) for each in whole["overview"].values())
        assert own["overview"][:2] == [
            accuracy(x["mean"], x["deviation"]) if x else "" for x in sets
        ]
    assert shown["significance"] == [
        [
            *(pair["better"], pair["worse"]),
            points(pair["difference"])[0] + ("*" if pair["significant"] else ""),
            " to ".join(points(*pair["interval"])),
            *(f"{pair[key]:.2g}" for key in ("p_value", "p_corrected")),
        ]
        for pair in figures["comparisons"]
    ]


def test_the_tables_compile_with_no_overfull_box(study, crowd, tmp_path):
    paths = [path for each in (study, crowd) for path in each.folder.glob("report_tables/*.tex")]
    assert_fits_an_article([path.read_text() for path in paths], tmp_path)
