import json
import shutil
import statistics

import pytest

from dream_jax import UserError
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report import curves, lineup, looks, plots
from dream_jax.report.lineup import Lineup
from dream_jax.report.page import write_report
from tests import helpers
from tests.report.conftest import MARKUP


def variant(run, folder, config=None, **metrics):
    changed = run.metrics | metrics | {"config": run.metrics["config"] | (config or {})}
    Predictions(run.rows, changed).write(folder)
    return folder


def test_the_figures_and_plots_are_written_beside_the_page(report, tiny_run):
    figures = json.loads((report.folder / "report.json").read_text())
    names = [MARKUP, "tiny", "dsw + longest"]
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


def test_a_report_refuses_other_data(report, tmp_path):
    with pytest.raises(UserError, match="scored on other questions"):
        write_report([report.folder / "b"], "sample", "dev", tmp_path / "other.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["r.html", "r.json", "r_plots/curves.pdf", "r_plots"])
def test_a_report_replaces_nobody_elses_file(report, tmp_path, name):
    theirs = tmp_path / name
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text("Drawn with Matplotlib")
    with pytest.raises(UserError, match=name):
        write_report([report.folder / "b"], str(report.folder), "dev", tmp_path / "r.html")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == "Drawn with Matplotlib"


@pytest.mark.parametrize("version", [1, 2])
def test_a_report_replaces_its_own_files_and_drops_its_old_plots(report, tmp_path, version):
    shutil.copytree(report.folder / "report_plots", tmp_path / "report_plots")
    for name in ("report.html", "report.json"):
        shutil.copy(report.folder / name, tmp_path)
    if version == 1:
        (tmp_path / "report.json").write_text('{\n  "report_format_version": 1,\n  "names": []}')
        for path in tmp_path.glob("report_plots/*"):
            path.write_bytes(path.read_bytes().replace(plots.CREATOR.encode(), b"Matplotlib v3"))
    (tmp_path / "report_plots/mine.svg").write_text("Mine")
    write_report([report.folder / "a"], str(report.folder), "dev", tmp_path / "report.html")
    assert json.loads((tmp_path / "report.json").read_text())["names"] == [MARKUP]
    stems = {path.stem for path in tmp_path.glob("report_plots/*")}
    assert stems == {"accuracy", "by_type", "by_turns", "mine"}


def test_only_runs_that_differ_by_seed_alone_are_one_system(report, tmp_path, monkeypatch):
    def systems(*folders):
        return {name: len(runs) for name, runs in Lineup.read(folders, "dev").systems.items()}

    run = report.runs["b"]
    for seed in (0, 1):
        config = {"train.seed": seed}
        variant(run, tmp_path / f"named/{seed}/dev", config, name=f"cpu-seed{seed}", step=seed)
        variant(run, tmp_path / f"named/{seed}/test", config)
        variant(run, tmp_path / f"wide/{seed}/dev", config | {"model.dropout": 0.4})
        for step in (10, 20):
            variant(run, tmp_path / f"steps{seed}/{step}", config, step=step)
    assert systems(tmp_path / "named", tmp_path / "wide") == {"cpu": 2, "tiny": 2}
    assert systems(tmp_path / "steps0", tmp_path / "steps1") == {"tiny (10)": 2, "tiny (20)": 2}
    soup = variant(run, tmp_path / "soup", {"train.seed": 7}, average_of=["x", "y"])
    assert systems(tmp_path / "named", soup, soup) == {"cpu": 2, "tiny": 1}
    monkeypatch.setattr(lineup, "MAX_SYSTEMS", 1)
    with pytest.raises(UserError, match="That is 2 systems"):
        systems(tmp_path / "named", soup)


def test_a_mean_ensemble_has_probabilities_and_a_vote_has_not(report, tmp_path):
    for mode in ("mean", "vote"):
        ensemble([report.runs["a"], report.runs["b"]], mode).write(tmp_path / mode)
    runs = Lineup.read([tmp_path], "dev").runs
    expected = {"ensemble (mean)": True, "ensemble (vote)": False}
    assert {name: run.has_logits for name, run in runs.items()} == expected


def test_a_moved_run_keeps_its_curves_and_a_damaged_log_costs_only_them(report, tmp_path, capsys):
    folder = variant(report.runs["b"], tmp_path / "run/dev", checkpoint="/gone/run/checkpoints/2")
    (tmp_path / "run/metrics.jsonl").write_text('{"step": 1, "loss": 2.5}\n')
    assert curves.records(Predictions.read(folder), folder) == [{"step": 1, "loss": 2.5}]
    (tmp_path / "run/metrics.jsonl").write_text("damaged\n")
    assert curves.records(Predictions.read(folder), folder) == []
    assert "no training curves" in capsys.readouterr().err


def test_no_two_systems_look_alike():
    every = list(looks.assign(list(map(str, range(lineup.MAX_SYSTEMS)))).values())
    assert len({(look.colour, look.marker) for look in every}) == lineup.MAX_SYSTEMS
    assert len({look.colour for look in every[:20]}) == 20


def test_many_systems_each_get_a_named_row(report, tmp_path):
    names = [f"setting-{n}" for n in range(8)]
    for n, name in enumerate(names):
        variant(report.runs["a"], tmp_path / f"{n}/dev", {"model.lora_rank": n}, name=name)
    write_report([tmp_path], str(report.folder), "dev", tmp_path / "r.html")
    plot = (tmp_path / "r_plots/by_turns.svg").read_text()
    assert "legend" not in plot and all(name in plot for name in names)
