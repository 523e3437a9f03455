"""What a run says of its speed and its device. Nothing here asserts a speed."""

import json
from types import SimpleNamespace

import jax
import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.training.engine import Engine
from dream_jax.training.progress import speed
from tests import helpers


def test_a_run_logs_its_fill_and_speed_and_leaves_out_what_a_cpu_cannot_tell(tiny_run, sample):
    records = list(map(json.loads, (tiny_run / "metrics.jsonl").read_text().splitlines()))
    first_epoch = [each for each in records if 0 < each.get("epoch", 0) <= 1]
    assert first_epoch[-1]["epoch"] == 1
    tokens = sum(helpers.make_engine(helpers.tiny()).learner.encode(sample).sizes)
    assert sum(each["fill"] * 2 * 256 for each in first_epoch) == pytest.approx(tokens)
    rated = sum(each["tokens_per_second"] * each["seconds"] for each in first_epoch)
    assert rated == pytest.approx(tokens, rel=0.05)
    assert any("dev_loss" in each for each in records)
    assert not any("mfu" in each or "memory_gib" in each for each in records)


def test_mfu_is_useful_flop_over_the_peak_of_the_whole_mesh():
    stats = {"peak_bytes_in_use": 3 * 2**30}
    card = SimpleNamespace(device_kind="NVIDIA H100 80GB HBM3", memory_stats=lambda: stats)
    found = speed(SimpleNamespace(local_devices=[card], size=4), 0.5, tokens=1000, flop=989e12)
    assert found == {"seconds": 0.5, "tokens_per_second": 2000, "mfu": 0.5, "memory_gib": 3}


def test_useful_flop_follow_their_formula(sample):
    learner = helpers.make_engine(helpers.tiny()).learner
    examples = learner.encode(sample[:1])
    batch = examples.arrays([(0,), ()], 256)
    size, D, V = examples.sizes[0], 64, learner.shapes["tokens"][0]
    attended = sum(batch["position"][0, :size] + 1)
    expected = 2 * (6 * 12 * D * D * size + 12 * D * attended) + 6 * V * D * (size - 1)
    assert learner.work(batch)["flop"] == pytest.approx(expected)


def test_a_mesh_that_is_mostly_padding_is_warned_of(tmp_path, monkeypatch, capsys):
    engine = helpers.make_engine(helpers.tiny())
    engine._row_devices = 8
    assert engine.idle_share([BatchPlan([], 2, 256), BatchPlan([], 1, 512)]) == 1 - 1024 / 6144
    monkeypatch.setattr(Engine, "idle_share", lambda *_: 0.75)
    dream_jax.train(helpers.tiny({"train.max_steps": 1}), "sample", tmp_path)
    assert "75% of this mesh would work on rows of padding" in capsys.readouterr().err


def test_running_out_of_memory_names_the_keys_to_change(tmp_path, monkeypatch):
    def greedy(self, state, frozen, batch, *scalars):
        huge = jax.numpy.arange(2**46, dtype="float32") * batch["token"].sum()
        return state, {"loss": jax.lax.optimization_barrier(huge.reshape(2**23, -1))}

    monkeypatch.setattr(Engine, "_train_step", greedy)
    with pytest.raises(UserError, match=r"out of memory(.|\n)*train\.accumulation") as caught:
        dream_jax.train(helpers.tiny(), "sample", tmp_path)
    assert len(str(caught.value)) < 500
