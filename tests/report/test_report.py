import csv
import json
import shutil
import statistics

import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.data.types import data_hash
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import lineup, plots
from dream_jax.report.lineup import lineups
from dream_jax.report.page import write_report
from dream_jax.storage import outputs
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.runner import Split, score_file
from tests import helpers
from tests.report.conftest import MARKUP

QUICK = {"boosting.rounds": 2}


def variant(run, folder, config=None, **metrics):
    changed = run.metrics | metrics | {"config": run.metrics["config"] | (config or {})}
    Predictions(run.rows, changed).write(folder)
    return folder


def systems(report, *folders):
    """The number of runs in each system."""
    (found,) = lineups(folders, {data_hash(report.questions): "dev"}).values()
    return {name: len(runs) for name, runs in found.items()}


def table(report, name):
    with open(report.folder / f"report_tables/{name}.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_the_figures_and_plots_are_written_beside_the_page(report, tiny_run):
    figures = json.loads((report.folder / "report.json").read_text())
    names = [MARKUP, "tiny", "longest"]
    assert figures["names"] == [*names, *(f"random (seed{n})" for n in range(3))]
    accuracies = [each["accuracy"] for each in figures["overall"]["systems"]]
    assert accuracies == [run.metrics["accuracy"] for run in report.runs.values()]
    for key in ("by_turns", "by_target", "by_distractor"):
        hits = sum(each["count"] * each["systems"][0]["accuracy"] for each in figures[key])
        assert hits == pytest.approx(report.runs["a"].metrics["correct"])
    counts = {each["name"]: each["count"] for each in figures["by_type"]}
    assert (counts["Arithmetic"], counts["Matching"]) == (1.5, 0.5)
    assert len(figures["comparisons"]) == 15 and not figures["paper"]

    systems, (seeds,) = figures["systems"], figures["seeds"]
    assert systems["names"] == [*names, "random"] and seeds["accuracies"] == accuracies[3:]
    assert seeds["deviation"] == pytest.approx(statistics.stdev(accuracies[3:]))
    mean = systems["overall"]["systems"][3]["accuracy"]
    assert mean == pytest.approx(statistics.mean(accuracies[3:]))
    surest = min(systems["comparisons"], key=lambda pair: pair["p_value"])
    assert surest["p_corrected"] == pytest.approx(min(1, 6 * surest["p_value"]))

    assert list(figures["calibration"]) == list(figures["curves"]) == ["tiny"]
    for key in ("dev_loss", "tokens_per_second"):
        assert list(map(tuple, figures["curves"]["tiny"][key])) == helpers.logged(tiny_run, key)
    speeds = [speed for _, speed in helpers.logged(tiny_run, "tokens_per_second")]
    assert figures["speed"]["tiny"]["tokens_per_second"] == pytest.approx(statistics.median(speeds))
    curves = (report.folder / "report_plots/curves.svg").read_text()
    assert "Dev loss" in curves and "Tokens per second" in curves
    assert len(list(report.folder.glob("report_plots/*.pdf"))) == 5


def test_the_tables_give_mean_and_spread_over_seeds(report):
    seeds = [100 * report.runs[f"seed{n}"].metrics["accuracy"] for n in range(3)]
    mean, spread = statistics.mean(seeds), statistics.stdev(seeds)
    row = next(row for row in table(report, "accuracy") if row["System"] == "random")
    found = row["Accuracy (%)"], row["Accuracy (%): spread"], row["Seeds"]
    assert found == pytest.approx((mean, spread, 3))
    latex = (report.folder / "report_tables/accuracy.tex").read_text()
    assert (
        f"random & ${mean:.1f} \\pm {spread:.1f}$" in latex
        and r"\&amp; \#?=\%20" in latex.replace(r"\allowbreak{}", "")
    )

    short = [n for n, each in enumerate(report.questions) if len(each.dialogue.turns) <= 2]
    rows = ([report.runs[f"seed{seed}"].rows[n] for n in short] for seed in range(3))
    seeds = [100 * statistics.mean(r.prediction == r.label for r in each) for each in rows]
    row = next(row for row in table(report, "by_turns") if row["System"] == "random")
    assert row[f"1-2 (n = {len(short)}): spread"] == pytest.approx(statistics.stdev(seeds))


def test_a_star_marks_the_systems_that_are_significantly_behind_the_best(crowd):
    (best, *others), pairs = table(crowd, "accuracy"), table(crowd, "significance")
    assert len(pairs) == 630 and best["System"] == crowd.runs[0].name
    assert all(bool(each["Lead: significant"]) == (each["Corrected p"] < 0.05) for each in pairs)
    behind = {p["Over"] for p in pairs if p["System"] == best["System"] and p["Corrected p"] < 0.05}
    assert behind == {row["System"] for row in others if row["Accuracy (%): significant"]}
    assert 0 < len(behind) < 35 and f"{crowd.runs[1].name} [unfinished]" in behind


def test_a_report_refuses_other_data(report, tmp_path):
    with pytest.raises(UserError, match="scored on other questions"):
        write_report([report.folder / "b"], [("sample", "dev")], tmp_path / "other.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["r.html", "r.json", "r_plots/curves.pdf", "r_plots", "r_tables/accuracy.csv"]
)
def test_a_report_replaces_nobody_elses_file(report, tmp_path, name):
    theirs = tmp_path / name
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text("Drawn with Matplotlib")
    with pytest.raises(UserError, match=name):
        write_report([report.folder / "b"], [(str(report.folder), "dev")], tmp_path / "r.html")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == "Drawn with Matplotlib"


def test_a_report_replaces_or_drops_only_its_unedited_files(report, tmp_path, monkeypatch):
    for name in ("report_plots", "report_tables"):
        shutil.copytree(report.folder / name, tmp_path / name)
    for name in ("report.html", "report.json", outputs.MANIFEST):
        shutil.copy(report.folder / name, tmp_path)
    (tmp_path / "report_plots/mine.svg").write_text("Mine")
    for name in ("tables/accuracy.tex", "tables/calibration.csv", "plots/curves.svg"):
        ours = (edited := tmp_path / f"report_{name}").read_bytes()
        edited.write_bytes(ours + b"My change")
        with pytest.raises(UserError, match=f"{name}, which will not be replaced"):
            write_report(
                [report.folder / "a"], [(str(report.folder), "dev")], tmp_path / "report.html"
            )
        edited.write_bytes(ours)
    monkeypatch.setattr(plots, "draw", lambda _: {"accuracy.svg": b"<svg/>"})
    write_report([report.folder / "a"], [(str(report.folder), "dev")], tmp_path / "report.html")
    assert json.loads((tmp_path / "report.json").read_text())["names"] == [MARKUP]
    stems = {path.stem for path in tmp_path.glob("report_*/*")}
    assert stems == {"accuracy", "by_type", "by_turns", "by_target", "by_distractor", "mine"}


def test_only_runs_that_differ_by_seed_alone_are_one_system(report, tmp_path, monkeypatch):
    def found(*names):
        return systems(report, *(tmp_path / name for name in names))

    run = report.runs["b"]
    for seed in (0, 1):
        config = {"train.seed": seed}
        variant(run, tmp_path / f"named/{seed}/dev", config, name=f"cpu-seed{seed}", step=seed)
        variant(run, tmp_path / f"named/{seed}/test", config)
        variant(run, tmp_path / f"wide/{seed}/dev", config | {"model.dropout": 0.4})
        for step in (10, 20):
            variant(run, tmp_path / f"steps{seed}/{step}", config, step=step)
    assert found("named", "wide") == {"cpu": 2, "tiny": 2}
    assert found("steps0", "steps1") == {"tiny": 2}
    each_step = (f"steps{seed}/{step}" for seed in (0, 1) for step in (10, 20))
    assert found(*each_step) == {"tiny (step 10)": 2, "tiny (step 20)": 2}
    variant(run, tmp_path / "soup", {"train.seed": 7}, average_of=["x", "y"])
    assert found("named", "soup", "soup") == {"cpu": 2, "tiny": 1}
    variant(run, tmp_path / "stopped", {"train.seed": 7}, unfinished=True)
    assert found("named", "stopped") == {"cpu": 2, "tiny [unfinished]": 1}
    monkeypatch.setattr(lineup, "MAX_SYSTEMS", 1)
    with pytest.raises(UserError, match="up to 1 systems"):
        found("named", "soup")


def test_a_runs_steps_are_one_curve_and_their_accuracies_choose_none(
    report, tiny_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(plots, "KINDS", ["svg"])
    run, best = report.runs["b"], find_checkpoint(tiny_run).step
    for place, steps in ((tiny_run, (best, 70, 80)), ("/gone/run", (70, 80))):
        for step in steps:
            about = {"step": step, "checkpoint": f"{place}/checkpoints/{step}"}
            variant(run, tmp_path / f"{len(steps)}/{step}", accuracy=1 / abs(step - 68), **about)
    for folder, shown in (("3", best), ("2", 80)):
        write_report([tmp_path / folder], [(str(report.folder), "dev")], tmp_path / "r.html")
        figures = json.loads((tmp_path / "r.json").read_text())
        assert (figures["names"], figures["steps"]) == (["tiny"], [[shown]])
        assert figures["curves"]["tiny"]["scored_accuracy"][-2:] == [[70, 1 / 2], [80, 1 / 12]]
        assert "Accuracy on these questions" in (tmp_path / "r_plots/curves.svg").read_text()


def test_runs_trained_on_different_data_are_not_seeds(report, sample, knowledge, tmp_path):
    for seed, part in enumerate([sample[:12], sample[:12], sample[12:24]]):
        data = helpers.write_dream(tmp_path / "data/train.json", part).parent  # The same path.
        config = dream_jax.load_config("gbdtpp", knowledge | {"train.seed": seed} | QUICK)
        dream_jax.train(config, data, tmp_path / f"runs/{seed}")
        scored = dream_jax.evaluate(dream_jax.load(tmp_path / f"runs/{seed}"), report.folder)
        scored.write(tmp_path / f"scored/{seed}")
    shutil.rmtree(tmp_path / "runs")  # The predictions alone tell.
    assert systems(report, tmp_path / "scored") == {"gbdtpp": 2, "2": 1}


def test_predictions_that_do_not_record_their_training_data_are_nobodys_seeds(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/released/format-2.tar.gz", tmp_path, filter="data")
    run = Predictions.read(tmp_path / "decoder/dev")
    folders = [variant(run, tmp_path / f"seed{n}", {"train.seed": n}) for n in range(2)]
    (found,) = lineups(folders, {run.metrics["data_hash"]: "dev"}).values()
    assert list(map(len, found.values())) == [1, 1]


def test_two_systems_are_compared_on_test_over_all_their_seeds(report, tmp_path, monkeypatch):
    data = helpers.write_dream(tmp_path / "data/test.json", report.questions).parent
    for seed in range(3):
        guesses = report.runs[f"seed{seed}"]
        variant(guesses, tmp_path / f"runs/random/seed{seed}/test")
        variant(guesses, tmp_path / f"runs/random/seed{seed}/dev", data_hash="other")
    for seed, run in enumerate("ab"):
        own = Predictions(report.runs[run].rows, report.runs["b"].metrics)
        about = {key: report.runs[run].metrics[key] for key in ("accuracy", "correct")}
        variant(own, tmp_path / f"runs/tiny/seed{seed}/test", {"train.seed": seed}, **about)
    monkeypatch.setattr(plots, "draw", lambda _: {})
    write_report([tmp_path / "runs"], [(str(data), "test")], tmp_path / "r.html")
    (pair,) = json.loads((tmp_path / "r.json").read_text())["systems"]["comparisons"]
    means = [
        statistics.mean(report.runs[run].metrics["accuracy"] for run in runs)
        for runs in (["seed0", "seed1", "seed2"], "ab")
    ]
    assert pair["difference"] == pytest.approx(max(means) - min(means))


def test_another_tools_answers_stand_beside_ours(report, tmp_path, monkeypatch):
    places = [{"dialogue_id": q.dialogue.id, "question_index": q.index} for q in report.questions]
    rows = report.runs["b"].rows
    for field in ("scores", "prediction"):
        pairs = zip(places, rows, strict=True)
        lines = (json.dumps(place | {field: getattr(row, field)}) for place, row in pairs)
        (tmp_path / f"{field}.jsonl").write_text("\n".join(lines))
        theirs = score_file(tmp_path / f"{field}.jsonl", Split.load(report.folder, "dev"))
        theirs.write(tmp_path / "tools" / field)
    given = [report.folder / "b", tmp_path / "tools"]
    monkeypatch.setattr(plots, "draw", lambda _: {})
    write_report(given, [(str(report.folder), "dev")], tmp_path / "r.html")
    figures = json.loads((tmp_path / "r.json").read_text())
    assert figures["names"] == ["tiny", "prediction", "scores"]
    assert [pair["p_value"] for pair in figures["comparisons"]] == [1, 1, 1]
    assert list(figures["calibration"]) == ["tiny", "scores"]


def test_of_many_systems_on_many_sets_those_on_these_questions_are_found(report, tmp_path):
    variant(report.runs["b"], tmp_path / "ours/tiny/2")
    variant(report.runs["b"], tmp_path / "theirs/tiny/2", data_hash="other")
    assert systems(report, tmp_path) == {"tiny": 1}
    with pytest.raises(UserError, match="theirs/tiny/2 was scored on other questions"):
        systems(report, tmp_path / "theirs")


def test_a_moved_run_keeps_its_curves_and_a_damaged_log_costs_only_them(report, tmp_path, capsys):
    folder = variant(report.runs["b"], tmp_path / "run/dev", checkpoint="/gone/run/checkpoints/2")
    (tmp_path / "run/metrics.jsonl").write_text('{"step": 1, "loss": 2.5}\n')
    assert lineup.logged(Predictions.read(folder)) == [{"step": 1, "loss": 2.5}]
    (tmp_path / "run/metrics.jsonl").write_text("damaged\n")
    assert lineup.logged(Predictions.read(folder)) == []
    assert "no training curves" in capsys.readouterr().err


def test_no_two_systems_look_alike():
    every = list(plots.looks(list(map(str, range(lineup.MAX_SYSTEMS)))).values())
    assert len({(look.colour, look.marker) for look in every}) == lineup.MAX_SYSTEMS
    assert len({look.colour for look in every[:20]}) == 20


def test_each_system_gets_a_named_row(crowd):
    plot = (crowd.folder / "report_plots/by_turns.svg").read_text()
    assert "legend" not in plot and all(f"rank={n} " in plot for n in range(36))
