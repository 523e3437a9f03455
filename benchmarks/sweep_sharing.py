"""What a sweep of four rates and two seeds costs, against one start-up and its own work.

    python benchmarks/sweep_sharing.py --data=DREAM_FOLDER [--tree=CHECKOUT] [KEY=VALUE ...]

Its steps and scoring are the time in the compiled programs, so all else, such as saving, counts
against the ratio. A start-up is what one `train` command takes beyond that. Each command begins
with an empty compilation cache. `--tree` measures another checkout of the package.
"""

import argparse
import collections
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

_GRID = "--grid=train.learning_rate=1e-4,2e-4,4e-4,8e-4", "--seeds=2"
_SETTINGS = "model.backbone=HuggingFaceTB/SmolLM2-135M", "train.max_steps=5"
_DEV_DIALOGUES = 20  # More would add to both sides alike, and so bring any ratio nearer to 1.

Calls = dict[str, list[float]]  # The seconds of each call, by its program and shapes.


def _timed_command(report: str, *arguments: str) -> None:
    """Runs in a process of its own, and writes its `Calls` to `report`."""
    import jax

    from dream_jax.launch import main
    from dream_jax.training.engine import Engine

    calls: Calls = collections.defaultdict(list)
    create = Engine.__init__

    class Timed:
        def __init__(self, name: str, program: Any):
            self.name, self.program = name, program

        def __getattr__(self, name: str) -> Any:
            return getattr(self.program, name)

        def __call__(self, *arguments: Any) -> Any:
            shapes = hash(tuple(leaf.shape for leaf in jax.tree.leaves(arguments)))
            began = time.perf_counter()
            result = jax.block_until_ready(self.program(*arguments))
            calls[f"{self.name} {shapes}"].append(time.perf_counter() - began)
            return result

    def created(engine: Engine, *arguments: Any, **options: Any) -> None:
        create(engine, *arguments, **options)
        for name in ("train_step", "score_step"):
            setattr(engine, name, Timed(name, getattr(engine, name)))

    sys.argv = ["dream-jax", *arguments]
    with mock.patch.object(Engine, "__init__", created), contextlib.suppress(SystemExit):
        main.main()
    Path(report).write_text(json.dumps(calls))


def _run(tree: Path, folder: Path, *arguments: str) -> tuple[float, Calls]:
    report = folder.with_suffix(".json")
    command = [sys.executable, __file__, "timed", str(report), *arguments, f"--workdir={folder}"]
    env = os.environ | {"PYTHONPATH": str(tree), "JAX_COMPILATION_CACHE_DIR": f"{folder}-compiled"}
    began = time.perf_counter()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, json.loads(report.read_text())


def measure(data: Path, tree: Path, config: str, settings: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "train.json").symlink_to(data.resolve() / "train.json")
        dev = json.loads((data / "dev.json").read_bytes())[:_DEV_DIALOGUES]
        (scratch / "dev.json").write_text(json.dumps(dev))
        keys = dict(each.split("=", 1) for each in [*_SETTINGS, *settings])
        flags = [f"--config={config}", f"--data={scratch}"]
        flags += [f"--config.{key}={value}" for key, value in keys.items()]
        one, one_calls = _run(tree, scratch / "one", "train", *flags)
        whole, calls = _run(tree, scratch / "all", "sweep", *flags, *_GRID)

    def work(counted: Calls) -> float:
        """A first call also compiles, so each counts as the median of those like it."""
        medians = {key: statistics.median(calls.get(key, own)) for key, own in counted.items()}
        return sum(len(own) * medians[key] for key, own in counted.items())

    start_up = one - work(one_calls)
    seconds = {"sweep": whole, "start_up": start_up, "steps_and_scoring": work(calls)}
    return seconds | {"ratio": whole / (start_up + work(calls))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="With train.json and dev.json.")
    parser.add_argument("--tree", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--config", default="cpu")
    parser.add_argument("settings", nargs="*")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))


if __name__ == "__main__":
    if sys.argv[1:2] == ["timed"]:
        _timed_command(*sys.argv[2:])
    else:
        main()
