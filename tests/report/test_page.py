import csv
import json
from collections import Counter
from urllib.parse import urlencode

import pytest
from scipy.special import softmax

from dream_jax.data.types import Answer
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import plots
from dream_jax.report.page import write_report
from tests.report.conftest import FORMULA, MARKUP, opened

WORDS = {True: "right", False: "wrong"}


def shown(page):
    return int(page.inner_text("#count").split()[0])


def listed(page):
    return page.locator("article h3").all_inner_texts()


def counts(page):
    return list(map(int, page.locator(".counts a").all_inner_texts()))


def hits(run):
    return [row.prediction == row.label for row in run.rows]


def visit(page, **view):
    page.goto(f"{page.url.partition('#')[0]}#questions?{urlencode(view)}")


def test_the_page_searches_and_shows_markup_as_text(page):
    assert (shown(page), len(listed(page))) == (22, 20)
    page.click("#more")
    assert len(listed(page)) == 22
    assert page.locator("article").first.inner_text().count(MARKUP) == 5
    assert page.locator("img:not([src^='data:'])").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.fill("#search", "KETTLE zinc")
    assert shown(page) == 2
    assert page.locator("article").last.locator(".target").count() == 2


@pytest.mark.parametrize(("name", "run"), [(MARKUP, "a"), ("random, seed 2", "seed2")])
def test_each_of_two_systems_four_counts_lists_its_questions(page, report, name, run):
    outcomes = list(zip(hits(report.runs["b"]), hits(report.runs[run]), strict=True))
    order = [(True, True), (True, False), (False, True), (False, False)]
    page.select_option("#system", "tiny")
    page.select_option("#against", name)
    assert counts(page) == [outcomes.count(each) for each in order]
    for n, each in enumerate(order):
        page.locator(".counts a").nth(n).click()
        pairs = zip(report.questions, outcomes, strict=True)
        assert listed(page) == [question.text for question, outcome in pairs if outcome == each]
        assert page.input_value("#outcome") == "-".join(map(WORDS.get, each))


def test_seeds_answer_by_vote_and_a_learned_system_shows_probabilities(page, report):
    visit(page, system="tiny", against="random")
    page.click("#more")
    for n, card in enumerate(page.locator("article").all()):
        model, seeds = (card.locator("tbody tr").nth(row) for row in (0, 1))
        shares = [int(text[:-1]) for text in model.locator(".value").all_inner_texts()]
        assert shares == pytest.approx(100 * softmax(report.runs["b"].rows[n].scores), abs=0.51)
        right = sum(hits(report.runs[f"seed{seed}"])[n] for seed in range(3))
        assert f"{right} of 3 seeds right" in seeds.inner_text()
        assert right == 1 or seeds.locator(".right").count() == (right > 1)


def test_every_accuracy_leads_to_the_questions_behind_it(page, report):
    page.locator("#length tr", has_text="tiny").locator("a").first.click()
    pairs = zip(report.questions, hits(report.runs["b"]), strict=True)
    short = Counter(hit for question, hit in pairs if len(question.dialogue.turns) <= 2)
    assert counts(page) == [short[True], short[False]] and shown(page) == short.total()

    # Types are left out, since their accuracies pool two annotators, and so are means of seeds.
    rows = page.locator(":is(#accuracy, #length, #speakers, #calibration) tbody tr")
    cells = rows.filter(has_not_text="random").locator("a:not([href*=outcome])").all()
    assert len(cells) >= 3 * 7
    for cell in cells:
        cell.dispatch_event("click")
        right, wrong = counts(page)
        assert float(cell.inner_text()) == pytest.approx(100 * right / (right + wrong), abs=0.051)
    page.click("#types th a:has-text('Matching')")
    assert shown(page) == 1
    page.click("#verdict a")
    assert len(counts(page)) == 4


def test_a_view_survives_reloading_sharing_and_going_back(page):
    def view(page):
        values = [page.input_value(f"#{key}") for key in ("search", "system", "against", "outcome")]
        return values, listed(page), page.locator("[aria-pressed=true]").count()

    views = [view(page)]
    for step in (
        lambda: page.select_option("#system", MARKUP),
        lambda: page.select_option("#against", "tiny"),
        lambda: page.select_option("#outcome", "wrong"),
        lambda: page.locator("#search").press_sequentially("the"),
        lambda: page.click("#accuracy .toggle:has-text('tiny')"),
        lambda: page.locator("article .tags a").last.click(),
    ):
        step()
        assert view(page) not in views
        views.append(view(page))
    assert views[-1][1] == views[-2][1][-1:]

    shared = page.url
    page.reload()
    assert view(page) == views[-1]
    for expected in reversed(views[:-1]):
        page.go_back()
        assert view(page) == expected
    page.go_forward()
    assert view(page) == views[1]
    page.goto("about:blank")
    page.goto(shared)
    assert view(page) == views[-1]


def test_markup_in_the_address_stays_text(page):
    keys = ("group", "system", "against", "outcome", "question", "highlight")
    elements = page.locator("img, script").count()
    visit(page, search=MARKUP, **dict.fromkeys(keys, f"{MARKUP}!"))
    page.reload()
    assert page.input_value("#search") == MARKUP
    assert page.inner_text("#unknown").count(MARKUP) == 5
    assert (shown(page), page.locator("img, script").count()) == (0, elements)
    page.click("#clear")
    assert shown(page) == 22 and not page.inner_text("#unknown")
    visit(page, question=f"{MARKUP}/1")
    assert listed(page) == [f"{MARKUP}?"]
    page.goto(f"{page.url.partition('#')[0]}#%E0<b>?search=%&system=__proto__&outcome=constructor")
    assert "__proto__" in page.inner_text("#unknown")


def test_the_saved_list_is_the_filtered_one_and_holds_no_formula(page, report):
    visit(page, search="onerror", system="tiny")
    with page.expect_download() as download:
        page.click("#save")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["question"], first["dialogue"]) == (f"{MARKUP}?", f"M: {MARKUP}")
    saved = [second[key] for key in ("question", "option A", "option B", "option C")]
    assert saved == [f"'{FORMULA}", "'-1+2", "'@home, café", ""]
    shares = [float(second[f"tiny: probability {letter}"]) for letter in "AB"]
    assert shares == pytest.approx(softmax(report.runs["b"].rows[1].scores), abs=1e-4)
    # The plug-in gave "No" a score of minus infinity, which JSON cannot hold.
    assert [first[f"longest: score {letter}"] for letter in "AB"] == [str(len(MARKUP)), ""]


def test_ties_over_seeds_are_one_count_on_the_page_in_its_list_and_in_every_file(
    tab, report, tmp_path, monkeypatch
):
    for seed, tied in enumerate([{0, 1, 2}, {2, 3}]):
        answers = [
            Answer(tuple(float(n not in tied and option == 0) for option in range(len(q.options))))
            for n, q in enumerate(report.questions)
        ]
        about = report.runs[f"seed{seed}"].metrics
        about = {key: about[key] for key in ("name", "data", "split", "config", "inputs")}
        Predictions.from_answers(report.questions, answers, about).write(tmp_path / f"runs/{seed}")
    monkeypatch.setattr(plots, "draw", lambda _: {})
    write_report([tmp_path / "runs"], [(str(report.folder), "dev")], tmp_path / "report.html")
    assert json.loads((tmp_path / "report.json").read_text())["systems"]["ties"] == [4]
    assert "& $4$ \\\\" in (tmp_path / "report_tables/accuracy.tex").read_text()
    for page in opened(tab, report._replace(folder=tmp_path)):
        ties = page.locator("#accuracy a[href*=tied]")
        assert ties.inner_text() == "4"
        ties.click()
        assert shown(page) == 4
