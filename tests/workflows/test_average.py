import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import dream_jax
from dream_jax import UserError
from dream_jax.storage import runs
from dream_jax.storage.experiment import Experiment
from dream_jax.training import checkpoints
from dream_jax.training.engine import State
from dream_jax.training.spare import Spare
from dream_jax.training.start import Start
from dream_jax.workflows.average import average
from dream_jax.workflows.export import export
from tests import helpers


def saved(folder, overrides, scale=0.05):
    """A checkpoint with made-up weights, which costs no training step."""
    engine = helpers.make_engine(helpers.tiny(overrides))
    saver = checkpoints.Saver(
        runs.Run(folder), engine.learner, Experiment.of(engine.learner.config)
    )
    saver.save(1, State(helpers.perturbed(engine, scale)[0], ()), None, {})
    saver.close()
    return folder


def exported(source, folder):
    export(runs.find_checkpoint(source), folder)
    return load_file(folder / "model.safetensors") | load_file(folder / "head.safetensors")


def test_a_runs_steps_average_into_a_checkpoint_like_any_other(tiny_run, tmp_path):
    steps = [helpers.saved_arrays(step) for step in runs.Run(tiny_run).step_folders()]
    expected = {
        name.removeprefix("params/"): np.mean([step[name] for step in steps], 0)
        for name in steps[0]
        if name.startswith("params/")
    }
    average([tiny_run], tmp_path / "mean")

    config = helpers.tiny({"train.init_from": tmp_path / "mean"})
    start = Start(dream_jax.systems.kind_of(config), config, runs.Run(tmp_path / "next"), [])
    spare = Spare()
    spare.engine_for(start.learner)
    helpers.assert_trees_close(start.load(spare)[0].params, expected, 1e-6)
    metrics = dream_jax.evaluate(dream_jax.load(tmp_path / "mean"), "sample").metrics
    assert len(metrics["average_of"]) == len(steps) > 1 and metrics["name"] == "mean"
    with pytest.raises(UserError, match="not empty"):
        average([tiny_run], tmp_path / "mean")


def test_lora_checkpoints_average_as_their_merged_weights_do(tmp_path):
    members = [
        saved(tmp_path / "a", helpers.LLAMA_LORA),
        saved(tmp_path / "b", helpers.LLAMA_LORA | {"train.learning_rate": 1}, scale=-0.1),
    ]
    average(members, tmp_path / "mean")
    a, b = (exported(each, each / "exported") for each in members)
    expected = {name: (a[name] + b[name]) / 2 for name in a}
    helpers.assert_trees_close(exported(tmp_path / "mean", tmp_path / "out"), expected, 1e-5)

    reseeded = saved(tmp_path / "c", helpers.LLAMA_LORA | {"train.seed": 1})
    with pytest.raises(UserError, match="different frozen weights"):
        average([members[0], reseeded], tmp_path / "no")


@pytest.mark.parametrize(
    ("item", "change", "message"),
    [
        ("info", lambda x: x["config"].update({"model.head_scale": 3}), "head_scale was 1.0"),
        ("info", lambda x: x["config"].update({"model.backbone": "tiny-llama"}), "model.backbone"),
        ("info", lambda x: x["config"].update({"model.frozen_dtype": "int8"}), "frozen_dtype"),
        ("model", lambda x: x.update(revision="other"), "backbones differ"),
    ],
)
def test_different_models_are_refused(item, change, message, tiny_run, tmp_path):
    other = shutil.copytree(tiny_run / "checkpoints/20", tmp_path / "other")
    record = json.loads((other / item / "metadata").read_text())
    change(record)
    (other / item / "metadata").write_text(json.dumps(record))
    with pytest.raises(UserError, match=message):
        average([tiny_run, other], tmp_path / "mean")
    assert not (tmp_path / "mean").exists()


def test_a_killed_average_leaves_nothing_in_the_way(tiny_run, tmp_path):
    (tmp_path / "mean/checkpoints/20.orbax-checkpoint-tmp/params").mkdir(parents=True)
    assert not average([tiny_run], tmp_path / "mean").is_unfinished
    assert [path.name for path in tmp_path.glob("mean/*/*")] == ["20"]


def test_one_checkpoint_or_a_system_without_weights_is_refused(tiny_run, tmp_path):
    with pytest.raises(UserError, match="at least two"):
        average([tiny_run / "checkpoints/20"], tmp_path / "mean")
    dream_jax.train(dream_jax.load_config("wm"), "sample", tmp_path / "wm")
    with pytest.raises(UserError, match="no weights"):
        average([tmp_path / "wm"] * 2, tmp_path / "mean")
