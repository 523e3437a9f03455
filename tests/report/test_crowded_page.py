"""The page of 36 systems: by keyboard, on a phone, and in a long list."""

import csv

import pytest

from dream_jax.evaluation.tables import spreadsheet
from tests.report.test_page import hits, listed, shown, visit

FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def focus(page):
    return page.evaluate("document.activeElement.id")


def press(page, selector):
    page.locator(selector).first.press("Enter")


def top(page, selector):
    return page.locator(selector).first.bounding_box()["y"]


def scroll_to(page, selector):
    page.locator(selector).evaluate("node => scrollBy(0, node.getBoundingClientRect().top - 20)")


def test_the_focus_follows_the_keyboard(crowded):
    page = crowded
    press(page, "nav a:has-text('Questions')")
    page.keyboard.press("Tab")
    assert focus(page) == "search"
    press(page, "#more")
    assert focus(page) == "card-20" and 0 <= top(page, "#card-20") < 720
    press(page, "#card-20 button")
    assert page.evaluate("document.activeElement.querySelectorAll('tbody tr').length") == 36
    press(page, "#accuracy a")
    assert focus(page) == "questions"
    press(page, "#count-wrong")
    assert (focus(page), shown(page)) == ("count-wrong", 6)
    press(page, "#clear")
    assert focus(page) == "count"
    for _ in range(3):
        page.go_back()
    assert page.locator("#accuracy a").first.evaluate("link => link === document.activeElement")


def test_on_a_phone_a_table_shows_every_column_or_says_that_there_are_more(crowded, crowd):
    page = crowded
    visit(page, system=crowd.runs[7].name, against=crowd.runs[8].name)
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#pairs summary")
    for _ in range(2):
        page.evaluate(FRAME)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    panes = page.locator(".scroll").evaluate_all("""panes => panes.map(pane => [
        pane.closest("section").id, pane.scrollWidth > pane.clientWidth + 1,
        pane.previousElementSibling.textContent.includes("more"), !!pane.querySelector("td")])""")
    assert all(overflows == says_so for _, overflows, says_so, _ in panes)
    assert [name for name, overflows, _, table in panes if overflows and table] == ["significance"]
    # No cell's text runs into its neighbour's, or is squeezed to a few letters a line.
    garbled = page.locator("tr:nth-child(-n+5) > *").evaluate_all("""cells => cells.filter(
        cell => cell.scrollWidth > cell.clientWidth + 1
            || cell.tagName === "TD" && cell.clientHeight > 70).map(cell => cell.textContent)""")
    assert not garbled


def test_the_matrix_keeps_its_names_in_sight(crowded):
    for width in (1280, 360):
        assert_names_in_sight(crowded, width)


def assert_names_in_sight(page, width):
    page.set_viewport_size({"width": width, "height": 600})
    names = page.locator(".matrix td:first-child").all_text_contents()
    assert page.locator(".matrix th").all_text_contents()[1:] == names and len(set(names)) == 36
    scroll_to(page, "#significance .matrix")
    page.evaluate("scrollBy(0, -40)")
    page.locator(".matrix .scroll").evaluate("pane => pane.scrollTo(1e5, 1e5)")
    for selector in (".matrix th:last-child .name", ".matrix tr:last-child .toggle"):
        assert page.locator(selector).evaluate("""node => {
            const { x, y, width, height } = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(x + width / 2, y + height / 2)) }""")


def test_with_two_systems_chosen_outcomes_count_only_those(crowded, crowd):
    first, second = crowd.runs[7], crowd.runs[8]
    pairs = list(zip(first.rows, second.rows, strict=True))
    right = list(zip(hits(first), hits(second), strict=True))
    visit(crowded, system=first.name, against=second.name)
    for outcome, expected in {
        "disagree": sum(a.prediction != b.prediction for a, b in pairs),
        "all-wrong": sum(not any(each) for each in right),
        "some-wrong": sum(not all(each) for each in right),
    }.items():
        crowded.select_option("#outcome", outcome)
        assert 0 < shown(crowded) == expected < 80


def test_search_takes_whole_words_and_quoted_phrases_and_marks_them(crowded):
    page = crowded
    for search, count, marked in [
        ("art", 40, {"art", "Art"}),  # Neither "party" nor "artist".
        ("art*", 60, {"art", "Art", "artist"}),
        ("like art", 40, {"like", "art", "Art"}),
        ('"like art"', 20, {"like art"}),
        ("'like art'", 20, {"like art"}),
        ("\u201clike art", 20, {"like art"}),  # Still being typed, on a phone.
        ('"two  words" it\u2019s', 10, {"Two words", "It's"}),
        ("喜欢", 20, {"喜欢"}),
        ("d1", 2, {"d1"}),
        ("(art", 0, set()),
        ('""', 80, set()),
    ]:
        page.fill("#search", search)
        found = shown(page), set(page.locator(".hit").all_text_contents())
        assert found == (count, marked), search


def test_going_back_and_clearing_keep_the_readers_place(crowded):
    page = crowded
    page.locator("#accuracy .toggle").first.click()
    page.click("#more")
    page.click("#card-25 button")  # Makes a card above the place taller.
    scroll_to(page, "#card-30")
    for step in (
        lambda: page.click("#unmark"),
        page.go_back,
        lambda: [page.click("nav a:has-text('Calibration')"), page.go_back()],
        page.reload,
        lambda: [page.locator("#card-30 .tags a").dispatch_event("click"), page.go_back()],
    ):
        step()
        assert top(page, "#card-30") == pytest.approx(20, abs=1.5)

    page.go_forward()
    assert len(listed(page)) == 1
    alone = top(page, "#card-30")
    page.click("#clear")
    assert shown(page) == 80 and top(page, "#card-30") == pytest.approx(alone, abs=1.5)
    page.click("#earlier")
    assert focus(page) == "card-29" and len(listed(page)) == 40

    page.locator("#search").evaluate("node => scrollBy(0, node.getBoundingClientRect().top - 70)")
    for search in ("nothing", "art", ""):
        page.fill("#search", search)
        assert top(page, "#search") == pytest.approx(70, abs=1.5)


def test_the_accuracies_come_with_steps_ties_the_unseen_part_and_unfinished_runs(crowded, crowd):
    page, table = crowded, crowded.locator("#accuracy table")

    def row(n):
        cells = table.locator("tr", has_text=crowd.runs[n].name).locator("td").all_inner_texts()
        return dict(zip(table.locator("th").all_inner_texts(), cells, strict=True))

    assert (row(0)["Step"], row(0)["Unseen (%)"], row(0)["Ties"]) == ("10", "90.0 of 60", "")
    assert (row(2)["Step"], row(2)["Unseen (%)"], row(2)["Ties"]) == ("30", "", "80")
    assert row(1)["System"].endswith("[unfinished]") and page.is_visible("#unfinished")
    table.locator("tr", has_text=crowd.runs[2].name).locator("a").last.click()
    assert (page.input_value("#outcome"), shown(page)) == ("tied", 80)


def test_turns_are_shaded_the_deciding_one_is_whole_on_a_phone_and_a_tie_has_none(crowded, crowd):
    turns = crowded.locator("#card-4 .dialogue p")
    assert turns.locator(".effect").all_inner_texts() == ["\u22120.50", "+0.00", "+0.00", "+2.00"]
    shades = turns.evaluate_all("all => all.map(turn => getComputedStyle(turn).backgroundColor)")
    (red, _, blue), plain, _, helped = ([*map(float, x[:-1].split()[1:])] for x in shades)
    assert plain == [1, 1, 1] and red > blue and helped[2] > helped[0] and min(helped) < blue
    crowded.select_option("#system", crowd.runs[5].name)
    assert not turns.locator(".effect").count()

    page = crowded
    page.select_option("#system", crowd.runs[0].name)
    page.set_viewport_size({"width": 360, "height": 700})
    card = page.locator("#card-2")  # Its 41st turn decides.
    pane, turn = (card.locator(each).bounding_box() for each in (".dialogue", ".deciding"))
    assert pane["y"] < turn["y"] and turn["y"] + turn["height"] <= pane["y"] + pane["height"]
    assert "turn 41" in card.inner_text() and card.locator(".key span").count() == 2
    page.select_option("#system", crowd.runs[2].name)
    assert "no turn decided it" in card.inner_text() and not card.locator(".effect").count()


def test_the_focus_never_hides_under_the_bar(crowded):
    page = crowded
    page.locator("#length tbody a").last.focus()
    for _ in range(45):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("""document.activeElement.getBoundingClientRect().top
            >= document.querySelector("nav").getBoundingClientRect().bottom""")


def test_a_reload_keeps_what_was_open(crowded):
    page = crowded
    for selector in ("#card-3 button", "#pairs summary", "#sources-accuracy summary"):
        page.click(selector)
    page.select_option("#system", index=1)
    page.reload()
    unfolded = page.locator("details[open]").evaluate_all("all => all.map(each => each.id)")
    assert unfolded == ["sources-accuracy", "pairs"]
    assert [page.locator(f"#card-{n} tbody tr").count() for n in (3, 4)] == [36, 1]


def test_the_saved_list_guards_the_text_that_the_tables_guard(crowded, crowd):
    with crowded.expect_download() as download:
        crowded.click("#save")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        saved = [row[3:7] for row in csv.reader(file)][1:3]
    assert saved == [
        ["'May 3", "'007", "'1-2", "第3个"],
        ["Which artist?", "'TRUE", "Two words", "3 cats"],
    ]
    texts = spreadsheet([q.text, *q.options] for q in crowd.questions[:2])
    assert list(csv.reader(texts[1:].splitlines())) == saved
