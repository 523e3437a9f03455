import dataclasses
import functools
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import dream_jax
from dream_jax.data.types import Answer, data_hash
from dream_jax.evaluation import statistics
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import plots
from dream_jax.report.page import write_report
from dream_jax.workflows.sweep import sweep
from tests import helpers

MARKUP = "</script><img src=x onerror=alert(1)><b>$\\bold$ &amp; #?=%20"
FORMULA = '=HYPERLINK("x", 1+1)'
PLUGIN = """
import dream_jax
from dream_jax.data.types import Answer
from dream_jax.systems import Classical

def lengths(questions):
    return [Answer(tuple(len(o) if o != "No" else -1e999 for o in q.options)) for q in questions]

PLUGIN = dream_jax.Plugin(systems={"by_length": Classical(lambda *_: lengths)})
"""


class Report(NamedTuple):
    folder: object
    questions: list
    runs: dict  # Predictions, by their folder's name.


@pytest.fixture(scope="package")
def report(tmp_path_factory, tiny_run):
    """A baseline, a trained model, a plug-in's system, and a sweep of three seeds."""
    folder = tmp_path_factory.mktemp("report")
    asked = (f"{MARKUP}?", MARKUP, "No"), (FORMULA, "-1+2", "@home, café")
    odd = helpers.questions([f"M: {MARKUP}"], *asked, name=MARKUP)
    turns = ["W: Why is there a puddle?", "M: The kettle leaks.", "W: Then buy a zinc one."]
    asked = ("What leaks?", "The kettle.", "A tap."), ("What will the woman get?", "Tea.", "Milk.")
    plain = helpers.questions(turns, *asked, name="leak")
    helpers.write_dream(
        folder / "dev.json", [*odd, *plain, *dream_jax.load_questions("sample")[:18]]
    )
    (folder / "annotation").mkdir()
    for n, second in ((1, "al"), (2, "m")):
        labels = f"leak\t1\tal\nleak\t2\t{second}\n"
        (folder / f"annotation/annotator{n}_dev.txt").write_text(labels)
    (folder / "longest.py").write_text(PLUGIN)
    plugged = dream_jax.load_config(
        "dsw", {"system": "by_length", "name": "longest"}, [folder / "longest.py"]
    )
    systems = {
        "a": dream_jax.load("dsw", {"name": MARKUP}),
        "b": dream_jax.load(tiny_run, {"name": "tiny"}),
        "c": dream_jax.load(plugged),
    }
    for name, system in systems.items():
        dream_jax.evaluate(system, folder).write(folder / name)
    sweep(dream_jax.load_config("random"), {}, 3, folder, folder / "sweep", training=False)
    given = [folder / name for name in [*systems, "sweep"]]
    write_report(given, [(str(folder), "dev")], folder / "report.html")
    runs = {name: Predictions.read(folder / name) for name in systems}
    runs |= {f"seed{n}": Predictions.read(folder / f"sweep/base/seed{n}/dev") for n in range(3)}
    return Report(folder, dream_jax.load_questions(folder), runs)


@pytest.fixture(scope="package")
def crowd(tmp_path_factory):
    """36 systems with a sweep's long names, and made-up answers. System n is of step 10 n + 10.

    System 0 is the best, and has evidence and an unseen part. 1 is unfinished, and 2 always ties,
    with evidence.
    """
    folder, rng = tmp_path_factory.mktemp("crowd"), np.random.default_rng(0)
    said = ["The party is over.", "I like art.", "Art, like I said.", "It's 我喜欢艺术."]
    asked = [("May 3", "007", "1-2", "第3个"), ("Which artist?", "TRUE", "Two words", "3 cats")]
    questions = []
    for n in range(40):
        turns = [*["W: Go on."] * (40 if n == 1 else n % 12 + 1), f"M: {said[n % 4]}"]
        questions += helpers.questions(turns, *asked, name=f"d{n}")
    helpers.write_dream(folder / "dev.json", questions)
    runs = {}
    for n in range(36):
        scores = rng.normal([9 if n == 0 else n / 20, 0, 0], size=(80, 3))
        answers = [Answer(tuple(each * (n != 2))) for each in scores]
        about = {"name": f"cpu model.lora_rank={n} train.learning_rate=0.001", "data": "crowd"}
        about |= {"step": 10 * n + 10, "logits": n != 2, "config": {"system": "decoder"}}
        if n == 2:
            answers = [Answer((0, 0, 0), evidence=[1] * len(q.dialogue.turns)) for q in questions]
        if n == 0:
            effects = ([-0.5, *[0] * (len(q.dialogue.turns) - 2), 2] for q in questions)
            wrong = [Answer((0, 1, 0))] * 6
            pairs = zip([*answers[:74], *wrong], effects, strict=True)
            answers = [Answer(answer.scores, evidence=each) for answer, each in pairs]
        about |= {"unfinished": True} if n == 1 else {}
        runs[n] = Predictions.from_answers(questions, answers, about)
        if n == 0:
            rows = [dataclasses.replace(row, seen=k < 20) for k, row in enumerate(runs[n].rows)]
            runs[n] = Predictions.from_rows(rows, about | {"data_hash": data_hash(questions)})
        runs[n].write(folder / f"runs/{n:02}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "KINDS", ["svg"])  # The other report has PDFs, and full bootstraps.
        patch.setattr(statistics, "compare", functools.partial(statistics.compare, resamples=20))
        patch.setattr(plots, "_calibration", lambda _: plots.Figure())
        write_report([folder / "runs"], [(str(folder), "dev")], folder / "report.html")
    return Report(folder, questions, runs)


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu", "--disable-quic"],
        )


@pytest.fixture(scope="package")
def tab(browser):
    """One for all the tests, with what it has complained of and asked for."""
    page, problems, requests = browser.new_page(), [], set()
    page.set_default_timeout(20_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    return page, problems, requests


def opened(tab, report):
    """The test fails if the page logs an error, shows a dialog or fetches anything."""
    (page, problems, requests), address = tab, (report.folder / "report.html").as_uri()
    page.goto("about:blank")
    problems.clear()
    requests.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(address)
    yield page
    assert not problems
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {address}


@pytest.fixture
def page(tab, report):
    yield from opened(tab, report)


@pytest.fixture
def crowded(tab, crowd):
    yield from opened(tab, crowd)
