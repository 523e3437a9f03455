import shutil
from typing import NamedTuple

import pytest

import dream_jax
from dream_jax.evaluation.predictions import Predictions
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
    plugged = dream_jax.load_config("dsw", {"system": "by_length"}, [folder / "longest.py"])
    systems = {
        "a": dream_jax.load("dsw", {"name": MARKUP}),
        "b": dream_jax.load(tiny_run),
        "c": dream_jax.load(plugged),
    }
    for name, system in systems.items():
        dream_jax.evaluate(system, folder).write(folder / name)
    sweep(dream_jax.load_config("random"), {}, 3, folder, folder / "sweep", training=False)
    given = [folder / name for name in [*systems, "sweep"]]
    write_report(given, str(folder), "dev", folder / "report.html")
    runs = {name: Predictions.read(folder / name) for name in systems}
    runs |= {f"seed{n}": Predictions.read(folder / f"sweep/base/seed{n}/dev") for n in range(3)}
    return Report(folder, dream_jax.load_questions(folder), runs)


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


@pytest.fixture
def page(browser, report):
    """The open report. The test fails if it logs an error, shows a dialog or fetches anything."""
    address, problems, requests = (report.folder / "report.html").as_uri(), [], set()
    with browser.new_page() as page:
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(address)
        yield page
    assert not problems
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {address}
