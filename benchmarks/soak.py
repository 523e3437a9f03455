"""Kills a trainer at random moments, and checks that the run ends bit-identical to an unbroken one.

A fifth of the kills go to a run on two processes, and hit only one of the two.

Example:
  python -m benchmarks.soak --kills=20
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dream_jax.storage.runs import Run
from tests import helpers

_STEPS_PER_KILL = 12
_SURVIVOR_SECONDS = 120  # A process whose partner was killed must end by itself within this.


def _start(command: Sequence[str], run: Path, processes: int) -> list[subprocess.Popen]:
    each = helpers.cluster_flags(processes) if processes > 1 else [[]]
    return [helpers.start(*command, f"--workdir={run}", *flags) for flags in each]


def _finish(trainers: list[subprocess.Popen]) -> None:
    for trainer in trainers:
        helpers.finish(trainer, timeout=3600)


def _saves_under_way(run: Path) -> set[tuple[str, int]]:
    found = set()
    for path in run.glob("checkpoints/*.orbax-checkpoint-tmp"):
        with contextlib.suppress(FileNotFoundError):
            found.add((path.name, path.stat().st_ctime_ns))
    return found


def _wait_for_moment(kill: int, run: Path, trainers: list[subprocess.Popen], stale: set) -> None:
    """In turn: as a save begins, a few steps later, both again, and while the trainer starts."""
    rng = random.Random(kill)
    if kill % 5 == 4:  # run.json is rewritten after the restore, and before the tidying up.
        probe = run / "run.json"
        written = probe.stat().st_mtime_ns
        deadline = time.monotonic() + rng.uniform(1, 12)
        helpers.wait_for(
            lambda: probe.stat().st_mtime_ns != written or time.monotonic() > deadline, *trainers
        )
        return
    helpers.wait_for(lambda: _saves_under_way(run) - stale, *trainers)
    time.sleep(rng.uniform(0, 0.8 if kill % 2 else 0.03))


def _outcome(run: Path) -> Any:
    kept = {
        step.name: {name: x.tobytes() for name, x in helpers.saved_arrays(step).items()}
        for step in Run(run).step_folders()
    }
    return kept, helpers.logged(run, "loss"), helpers.logged(run, "dev_accuracy")


def soak(folder: Path, kills: int, flags: Sequence[str] = (), processes: int = 1) -> dict[str, Any]:
    steps = _STEPS_PER_KILL * (kills + 1)
    command = ["train", "--config=tiny", "--data=sample", f"--config.train.max_steps={steps}"]
    command += ["--config.train.checkpoint_every=3", f"--config.mesh.fsdp={processes}", *flags]
    unbroken, broken = folder / "unbroken", folder / "broken"
    _finish(_start(command, unbroken, processes))

    killed = during_saves = 0
    for kill in range(kills):
        stale, trainers = _saves_under_way(broken), _start(command, broken, processes)
        try:
            # Until two processes have met, one would wait five minutes for the other.
            _wait_for_moment(kill if processes == 1 or kill % 5 < 4 else 0, broken, trainers, stale)
            victim = trainers[kill // 2 % processes]
            victim.kill()
            for trainer in trainers:
                trainer.communicate(timeout=_SURVIVOR_SECONDS)
        finally:
            for trainer in trainers:
                trainer.kill()
        killed += victim.returncode == -9
        during_saves += bool(_saves_under_way(broken) - stale)
        print(f"{killed} of {kills} kills, on {processes} process(es).", file=sys.stderr)
    _finish(_start(command, broken, processes))

    counts = {"processes": processes, "kills": killed, "during_saves": during_saves, "steps": steps}
    return counts | {"identical": _outcome(broken) == _outcome(unbroken)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    if kills < 1:
        parser.error("--kills must be 1 or more")
    for processes, share in ((1, kills - kills // 5), (2, kills // 5)):
        if share:
            with tempfile.TemporaryDirectory() as scratch:
                result = soak(Path(scratch), share, processes=processes)
            print(json.dumps(result), flush=True)
            if not result["identical"] or result["kills"] < share:
                sys.exit(1)


if __name__ == "__main__":
    main()
