"""Many devices against one."""

import functools
import json
import re
import shutil

import numpy as np
import pytest

import dream_jax
from dream_jax.config import MeshConfig
from dream_jax.errors import UserError
from dream_jax.systems import new_learner
from dream_jax.training.sharding import make_mesh
from tests import helpers
from tests.gradient_worker import step_gradients

TRAIN = ("train", "--config=tiny", "--data=sample")
ENCODER = {"model.backbone": "tiny-bert", "model.prompt": "pair", "model.lm_weight": 0}
IDEAS = ("evidence_head", "word_match", "tracker")


@functools.cache
def on_one_device(settings):
    return step_gradients(json.loads(settings))[0]


def check_gradients(cases, folder):
    for n, case in enumerate(cases):
        values = dict(np.load(folder / f"{n}.npz"))
        assert values.pop("shards") == case.get("mesh.fsdp", 1) * case.get("mesh.tensor", 1)
        same = {k: v for k, v in case.items() if not re.match("mesh|model.(remat|scan)", k)}
        helpers.assert_trees_close(values, on_one_device(json.dumps(same)))


def test_eight_devices_agree_with_one_under_each_axis_and_a_mix(tmp_path):
    mix = {"mesh.fsdp": 2, "mesh.tensor": 2}
    cases = [
        {"mesh.fsdp": 8, "with": [str(helpers.ROOT / f"examples/{name}.py") for name in IDEAS]},
        {"mesh.tensor": 4, "model.remat": True, "model.table_dropout": True},
        mix | ENCODER,
        mix | helpers.LLAMA_LORA | {"model.scan_layers": True, "model.frozen_dtype": "int8"},
    ]
    worker = helpers.start(tmp_path, json.dumps(cases), module="tests.gradient_worker", devices=8)
    helpers.finish(worker)
    check_gradients(cases, tmp_path)


def test_two_processes_agree_with_one_device(tmp_path):
    cases = [{"mesh.fsdp": 2, "mesh.tensor": 2}]
    for worker in helpers.start_pair(tmp_path, json.dumps(cases), module="tests.gradient_worker"):
        helpers.finish(worker)
    check_gradients(cases, tmp_path)


def test_a_mesh_that_does_not_fit_is_refused_with_those_that_would():
    shapes = new_learner(helpers.tiny(), ()).shapes
    with pytest.raises(UserError, match=r"6 device\(s\). These would: 6x1x1, 3x2x1, 3x1x2\.$"):
        make_mesh(MeshConfig(fsdp=3), shapes, 4, devices=[None] * 6)
    with pytest.raises(UserError, match=r"These would: 1x1x1\.$"):
        make_mesh(MeshConfig(data=2), shapes, 4)


def test_a_checkpoint_from_eight_devices_opens_on_one_from_a_moved_folder(tmp_path):
    overrides = {"mesh.fsdp": 4, "mesh.tensor": 2, "train.max_steps": 2}
    helpers.command(*TRAIN, *helpers.as_flags(overrides), "--workdir=run", devices=8, cwd=tmp_path)
    [(_, expected)] = helpers.logged(tmp_path / "run", "dev_accuracy")
    # Where there are devices to share it, no one of them gets a whole copy.
    worker = helpers.start(tmp_path / "run", module="tests.scoring_worker", devices=8)
    assert helpers.finish(worker).split()[-2:] == ["8", str(expected)]
    moved = shutil.move(tmp_path / "run/checkpoints/2", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "run")
    assert dream_jax.evaluate(dream_jax.load(moved), "sample").metrics["accuracy"] == expected
