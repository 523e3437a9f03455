import csv

import numpy as np
import pytest

import dream_jax
from dream_jax.evaluation.predictions import Predictions
from dream_jax.systems import new_learner
from dream_jax.workflows.reproduce import Reproduction
from dream_jax.workflows.trials import Worker


def test_reproduce_selects_on_dev_marks_what_it_did_not_run_and_resumes(
    knowledge, tmp_path, monkeypatch
):
    overrides = knowledge | {"boosting.rounds": 5}
    tables = Reproduction("sample", tmp_path, 2, overrides).run(["dsw", "gbdtpp"], ablations=True)
    rows = {line.split("|")[1].strip(): line for line in tables.splitlines() if "|" in line}
    assert "not run" in rows["FTLM++"] and "not run" in rows["DSW++ without vectors"]
    assert "not run" not in rows["GBDT++ without PMI"] + rows["GBDT++ without the dialogue"]
    assert (
        f"({dream_jax.evaluate(dream_jax.load('dsw'), 'sample').metrics['correct']}/20;"
        in rows["DSW"]
    )
    dev = [Predictions.read(tmp_path / f"gbdtpp/seed{n}/dev").metrics["accuracy"] for n in (0, 1)]
    assert list(tmp_path.glob("gbdtpp*/*/test")) == [tmp_path / f"gbdtpp/seed{np.argmax(dev)}/test"]

    monkeypatch.setattr("dream_jax.workflows.runner.train_to_end", None)
    monkeypatch.setattr("dream_jax.workflows.runner.score", None)
    assert Reproduction("sample", tmp_path, 2, overrides).run(["dsw", "gbdtpp"], True) == tables


def test_a_feature_that_has_no_resource_is_not_ablated(tmp_path):
    overrides = {"knowledge.vectors": "", "boosting.rounds": 2}
    Reproduction("sample", tmp_path, 2, overrides).run(["gbdtpp"], ablations=True)
    with (tmp_path / "table9.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["System"]: row for row in csv.DictReader(file)}
    absent = [name.split("without ")[1] for name, row in rows.items() if "absent" in str(row)]
    assert absent == ["PMI", "relations", "vectors", "any knowledge"]
    assert not list(tmp_path.glob("*-pmi"))
    paths = tmp_path.glob("gbdtpp-without-the-dialogue/*/dev")
    each = [100 * Predictions.read(path).metrics["accuracy"] for path in paths]
    row = rows["GBDT++ without the dialogue"]
    assert float(row["Dev, mean"]) == pytest.approx(np.mean(each))
    assert float(row["Dev, mean: spread"]) == pytest.approx(np.std(each, ddof=1))
    assert row["Dev, trained on"] == "0"
    latex = (tmp_path / "table9.tex").read_text().replace(r"\allowbreak{}", "")
    assert "GBDT++ without the dialogue" in latex


def test_the_papers_backbone_has_rows_and_its_speaker_ablation_keeps_the_batches(
    sample, tmp_path, monkeypatch
):
    scored, trained = dream_jax.evaluate(dream_jax.load("dsw"), "sample"), {}

    def run(self, trials, split="dev"):
        trained[trials[0][0].name] = trials[0][0]
        return [scored]

    monkeypatch.setattr(Worker, "run", run)
    reproduction = Reproduction("sample", tmp_path, 1, {"model.backbone": "tiny-gpt2"})
    assert "FTLM++ on OpenAI GPT without pretraining" in reproduction.run(["ftlmpp_gpt1"], True)
    whole, ablated = (
        new_learner(trained[f"ftlmpp_gpt1{x}"]) for x in ("", "-without-the-speaker-embedding")
    )
    plans = [x.encode(sample).plan(2, 512, np.random.default_rng(0)) for x in (whole, ablated)]
    assert plans[0] == plans[1] and whole.shapes.keys() - ablated.shapes.keys() == {"speakers"}


def test_a_key_that_no_chosen_system_reads_is_refused(tmp_path):
    with pytest.raises(dream_jax.UserError, match=r"train\.epochs would have no effect"):
        Reproduction("sample", tmp_path, 1, {"train.epochs": 1}).run(["dsw"], ablations=False)


def test_a_users_own_tables_are_not_replaced(tmp_path):
    (tmp_path / "tables.md").write_text("Mine.")
    with pytest.raises(dream_jax.UserError, match="will not be replaced"):
        Reproduction("sample", tmp_path, 1, {}).run(["dsw"], ablations=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine."]
