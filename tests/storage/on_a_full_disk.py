"""Fills a real disk at each point where a run writes. test_isolated.py gives it one to fill."""

import contextlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.storage import files, locking
from dream_jax.storage.runs import Run
from dream_jax.training import checkpoints, progress, runtime
from tests import helpers

# The disk fills just before each call, and the run must then fail in writing what is named.
POINTS = [
    (locking, "exclusive", "in .*/run", {}),
    (Run, "write_record", "run.json", {}),
    (files, "write_text", "flags.txt", {}),
    (progress.MetricsLog, "__init__", "tfevents", {}),
    (progress.MetricsLog, "write", "metrics.jsonl", {}),
    (jax.profiler, "stop_trace", "", {"train.profile_from": 2}),  # It warns, and the next fails.
    (checkpoints.Saver, "save", "a checkpoint", {}),
    (Run, "mark", "run.json", {}),
]


@contextlib.contextmanager
def filling(ballast, owner, name, named):
    original = getattr(owner, name)

    def fill_and_call(*arguments, **options):
        if name != "write_text" or arguments[0].name == named:
            with contextlib.suppress(OSError), ballast.open("ab", buffering=0) as file:
                while file.write(bytes(2**20)):
                    pass
        return original(*arguments, **options)

    with (
        mock.patch.object(owner, name, fill_and_call),
        pytest.raises(UserError, match=f"write .*{named}.*(No space|disk is full)"),
    ):
        yield
    ballast.unlink()


def scenarios(unbroken, disk):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    runtime.use_compilation_cache()
    for owner, name, named, settings in POINTS:
        with filling(disk / "ballast", owner, name, named):
            dream_jax.train(helpers.tiny(settings), "sample", disk / "run")
    assert dream_jax.train(helpers.tiny(), "sample", disk / "run")
    helpers.assert_identical(disk / "run/checkpoints/20", unbroken / "checkpoints/20")
    assert helpers.logged(disk / "run", "loss") == helpers.logged(unbroken, "loss")

    with filling(disk / "ballast", Run, "save_without_arrays", "0.partial"):
        dream_jax.train(dream_jax.load_config("wm"), "sample", disk / "rules")
    assert dream_jax.train(dream_jax.load_config("wm"), "sample", disk / "rules")
    predictions = dream_jax.evaluate(dream_jax.load(disk / "rules"), "sample")
    with filling(disk / "ballast", type(predictions), "write", "dev"):
        predictions.write(disk / "dev")


if __name__ == "__main__":
    scenarios(*map(Path, sys.argv[1:]))
