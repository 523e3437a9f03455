import json
import os
import signal

import pytest

import dream_jax
from dream_jax import plugins
from dream_jax.storage.runs import Run
from tests import helpers

TRACKER = helpers.ROOT / "examples/tracker.py"
STOPPING = f"""
import os, dream_jax
stop = lambda line: line["step"] == 7 and os.kill({os.getpid()}, {signal.SIGTERM:d})
PLUGIN = dream_jax.Plugin(callbacks=[stop])
"""
FAILING = """
import sys, dream_jax

class Broken:
    def __init__(self, job, config, folder):
        config.clear()

    def record(self, values):
        values.clear()
        raise ConnectionError("No service.")

PLUGIN = dream_jax.Plugin(watchers=[Broken, lambda *_: 1 / 0], callbacks=[sys.exit])
"""


@pytest.fixture(autouse=True)
def tracked(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setenv("TRACKER_FILE", str(path := tmp_path / "tracked.jsonl"))
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_watchers_come_go_and_fail_and_the_run_is_the_same(tiny_run, tracked, tmp_path, capsys):
    def train(name, source):
        (tmp_path / name).write_text(source)
        config = dream_jax.load_config("tiny", plugins=[TRACKER, tmp_path / name])
        return dream_jax.train(config, "sample", run)

    run = tmp_path / "run"
    assert not train("stopping.py", STOPPING)
    assert train("failing.py", FAILING)
    assert capsys.readouterr().err.count('raise ConnectionError("No service.")') == 1
    helpers.assert_identical(run / "checkpoints/20", tiny_run / "checkpoints/20")

    def contents(event):
        return [each["content"] for each in tracked() if each["event"] == event]

    assert contents("end") == ["stopped", "finished"]
    assert [config["train.max_steps"] for config in contents("start")] == [20, 20]
    assert contents("record") == Run(run).metrics()
    plugins._loaded.clear()
    assert Run(run).experiment() == Run(tiny_run).experiment()
    assert dream_jax.load(run).config.plugins == ""
