import numpy as np
import pytest

import dream_jax
from dream_jax.evaluation.predictions import Predictions
from dream_jax.workflows.reproduce import Reproduction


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

    monkeypatch.setattr("dream_jax.workflows.trials.train", None)
    monkeypatch.setattr("dream_jax.workflows.trials.score", None)
    assert Reproduction("sample", tmp_path, 2, overrides).run(["dsw", "gbdtpp"], True) == tables


def test_a_users_own_tables_are_not_replaced(tmp_path):
    (tmp_path / "tables.md").write_text("Mine.")
    with pytest.raises(dream_jax.UserError, match="will not be replaced"):
        Reproduction("sample", tmp_path, 1, {}).run(["dsw"], ablations=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine."]
