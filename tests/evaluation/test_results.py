"""Each figure of docs/results.md against its own predictions."""

import dataclasses
import re

import numpy as np
import pytest

from dream_jax.data.types import choose
from dream_jax.evaluation.answer_table import doubts
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from tests import helpers

SAVED = helpers.ROOT / "benchmarks/predictions"
PAGE = (helpers.ROOT / "docs/results.md").read_text()


def table_rows():
    """The name of the folder that a row links to, and its cells by their titles."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", PAGE):
        titles, _, *rows = ([x.strip() for x in row.split("|")] for row in table.splitlines())
        for cells in rows:
            if link := re.search(r"\(\.\./benchmarks/predictions/([^)]+)\)", cells[1]):
                yield link[1], dict(zip(titles, cells, strict=True))


def cells_of(folder):
    rows, title = Predictions.read(folder).rows, folder.name.title()
    assert all(row.prediction == choose(row.scores, row.tie_order) for row in rows)
    right = [row.prediction == row.label for row in rows]
    unseen = [each for each, row in zip(right, rows, strict=True) if not row.seen]
    low, high = 100 * np.array(Predictions.from_rows(rows, {}).metrics["interval"])
    cell = f"{100 * np.mean(right):.1f} ({sum(right)}/{len(rows)}; {low:.1f} to {high:.1f})"
    return {title: cell} | (
        {"Test, unseen": f"{100 * np.mean(unseen):.1f}"} if title == "Test" else {}
    )


def test_each_row_has_its_own_predictions_and_none_are_left_over():
    rows, checked = dict(table_rows()), 0
    for name, cells in rows.items():
        for folder in (SAVED / name).iterdir():
            expected = cells_of(folder)
            assert {title: cells[title] for title in expected} == expected, name
            checked += 1
    assert checked == len(re.findall(r"\b\d+/204[01]\b", PAGE))
    prompting = (helpers.ROOT / "docs/prompting.md").read_text()
    for name in {path.name for path in SAVED.iterdir()} - rows.keys():
        count = "{correct}/{count}".format_map(Predictions.read(SAVED / name / "dev").metrics)
        assert name in prompting and count in prompting, name


@pytest.mark.parametrize("split", ["dev", "test"])
@pytest.mark.parametrize(("place", "folder"), [(0, "gbdtpp-and-ftlms"), (1, "best")])
def test_an_ensemble_is_that_of_its_members(place, folder, split):
    listed = re.findall(r"--predictions=(\S+)", PAGE)[place]
    names = listed.replace("/test", f"/{split}").split(",")
    made = ensemble([Predictions.read(SAVED / name) for name in names], "mean")
    saved = Predictions.read(SAVED / folder / split)
    assert [row.prediction for row in made.rows] == [row.prediction for row in saved.rows]


def test_most_of_the_fifty_most_doubtful_labels_are_ones_that_were_changed():
    saved, found = Predictions.read(SAVED / "cpu/dev"), []
    for seed in range(100):
        rng, rows = np.random.default_rng(seed), list(saved.rows)
        changed = set(rng.choice(len(rows), len(rows) // 20, replace=False).tolist())
        for n in changed:
            label = (rows[n].label + int(rng.integers(1, 3))) % 3
            rows[n] = dataclasses.replace(rows[n], label=label)
        found.append(len(changed.intersection(doubts(Predictions(rows, saved.metrics))[:50])))
    assert np.mean(found) >= 32
    assert f"puts {np.mean(found):.1f} changed ones" in PAGE
    assert f"from {min(found)} to {max(found)}" in PAGE
