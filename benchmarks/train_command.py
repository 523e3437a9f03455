"""Runs the `train` command itself, and reads its speed, its memory and its losses."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.measuring import MAXRSS_IN_A_GIB


def measure(
    recipe: str, overrides: Mapping[str, Any], data: str | Path, tree: Path | None = None
) -> dict[str, Any]:
    """`tree` is another checkout, whose code then runs. Rates are the median step's."""
    source = os.path.abspath(data) if os.path.exists(data) else data
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={recipe}", f"--data={source}", f"--workdir={folder}"]
        flags += [f"--config.{key}={value}" for key, value in overrides.items()]
        command = [sys.executable, "-m", "dream_jax.launch.main", "train", *flags]
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=tree) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    steps = [record for record in records if "loss" in record]
    # The lower of two, since a step with a new shape also compiles.
    median = sorted(steps[1:], key=lambda step: step["seconds"])[len(steps) // 2 - 1]
    return {
        k: median[k] for k in ("seconds", "tokens_per_second", "fill", "mfu") if k in median
    } | {
        "job_seconds": seconds,
        "peak_gib": usage.ru_maxrss / MAXRSS_IN_A_GIB,
        "device_peak_gib": steps[-1].get("memory_gib"),
        "step_seconds": [step["seconds"] for step in steps],
        "losses": [step["loss"] for step in steps],
    }
