import json
import shutil

import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.report.page import write_report
from tests import helpers

MARKUP = "</script><img src=x onerror=alert(1)><b>$\\bold$"


@pytest.fixture(scope="module")
def report(tmp_path_factory, tiny_run):
    folder = tmp_path_factory.mktemp("report")
    hostile = helpers.questions([f"M: {MARKUP}"], (f"{MARKUP}?", MARKUP, "No"), name=MARKUP)
    helpers.write_dream(folder / "dev.json", [*hostile, *dream_jax.load_questions("sample")])
    (folder / "annotation").mkdir()
    for n, second in ((1, "al"), (2, "m")):
        (folder / f"annotation/annotator{n}_dev.txt").write_text(
            f"dev-6\t1\tal\ndev-6\t2\t{second}\n"
        )
    systems = {
        "a": dream_jax.load("dsw", {"name": MARKUP}),
        "b": dream_jax.load(tiny_run),
        "seed0": dream_jax.load("random"),
        "seed1": dream_jax.load("random", {"train.seed": 1}),
    }
    results = [dream_jax.evaluate(system, folder) for system in systems.values()]
    for name, result in zip(systems, results, strict=True):
        result.write(folder / name)
    write_report([folder / name for name in systems], str(folder), "dev", folder / "report.html")
    return folder, results


def test_the_figures_and_plots_are_written_beside_the_page(report):
    folder, results = report
    figures = json.loads((folder / "report.json").read_text())
    assert figures["names"] == [MARKUP, "tiny", "random (seed0)", "random (seed1)"]
    accuracies = [each["accuracy"] for each in figures["overall"]["systems"]]
    assert accuracies == [result.metrics["accuracy"] for result in results]
    for key in ("by_turns", "by_target", "by_distractor"):
        hits = sum(each["count"] * each["systems"][0]["accuracy"] for each in figures[key])
        assert hits == pytest.approx(results[0].metrics["correct"])
    counts = {each["name"]: each["count"] for each in figures["by_type"]}
    assert (counts["Arithmetic"], counts["Matching"]) == (1.5, 0.5)
    assert [each["accuracies"] for each in figures["seeds"]] == [accuracies[2:]]
    assert list(figures["calibration"]) == list(figures["curves"]) == ["tiny"]
    assert len(figures["comparisons"]) == 6 and not figures["paper"]
    assert len(list(folder.glob("report_plots/*.pdf"))) == 5


def test_a_report_refuses_other_data_and_overwrites_no_stranger(report):
    folder, _ = report
    with pytest.raises(UserError, match="scored on other questions"):
        write_report([folder / "b"], "sample", "dev", folder / "other.html")
    with pytest.raises(UserError, match=r"would overwrite .*dev\.json"):
        write_report([folder / "b"], str(folder), "dev", folder / "dev.html")


@pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")
def test_the_page_searches_and_filters_offline_and_shows_markup_as_text(report):
    from playwright.sync_api import sync_playwright

    folder, results = report
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu", "--disable-quic"],
        )
        page = browser.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "report.html").as_uri())

        def shown():
            return int(page.inner_text("#count").split()[0])

        assert (shown(), page.locator("article").count()) == (21, 20)
        page.click("#more")
        assert page.locator("article").count() == 21
        assert page.locator("article").first.inner_text().count(MARKUP) == 6
        assert page.locator("img:not([src^='data:'])").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

        page.fill("#search", "KETTLE puddle")
        assert shown() == 2
        assert page.locator("article").last.locator(".target").count() == 2
        assert "the kettle" in page.locator("article mark").all_inner_texts()
        page.fill("#search", "")
        page.select_option("#outcome", label="tiny is wrong")
        assert shown() == 21 - results[1].metrics["correct"]
        page.select_option("#outcome", label="Systems disagree")
        rows = zip(*(result.rows for result in results), strict=True)
        assert shown() == sum(len({row.prediction for row in each}) > 1 for each in rows)
        page.select_option("#outcome", label="Any outcome")
        page.select_option("#type", label="Matching")
        assert shown() == 1
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [
        (folder / "report.html").as_uri()
    ]
