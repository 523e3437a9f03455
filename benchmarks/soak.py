"""Kills a trainer at random moments, and checks that the run ends bit-identical to an unbroken one.

Example:
  python -m benchmarks.soak --kills=20
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dream_jax.storage.runs import Run
from tests import helpers

_STEPS_PER_KILL = 12


def soak(folder: Path, kills: int, flags: Sequence[str] = ()) -> dict[str, Any]:
    rng, steps = random.Random(0), _STEPS_PER_KILL * (kills + 1)
    command = ["train", "--config=tiny", "--data=sample", f"--config.train.max_steps={steps}"]
    command += ["--config.train.checkpoint_every=3", *flags]
    unbroken, broken = folder / "unbroken", folder / "broken"
    helpers.command(*command, f"--workdir={unbroken}")

    def saves_under_way() -> set[tuple[str, int]]:
        found = set()
        for path in broken.glob("checkpoints/*.orbax-checkpoint-tmp"):
            with contextlib.suppress(FileNotFoundError):
                found.add((path.name, path.stat().st_ctime_ns))
        return found

    killed = during_saves = 0
    for kill in range(kills):
        stale = saves_under_way()
        trainer = helpers.start(*command, f"--workdir={broken}")
        if kill % 5 == 4:  # While it starts, restores or tidies up.
            time.sleep(rng.uniform(1, 6))
        else:
            helpers.wait_for(lambda: saves_under_way() - stale, trainer)  # noqa: B023
            time.sleep(rng.uniform(0, 0.8 if kill % 2 else 0.03))
        trainer.kill()
        trainer.communicate()
        killed += trainer.returncode == -9
        during_saves += bool(saves_under_way() - stale)
    helpers.command(*command, f"--workdir={broken}")

    def outcome(run: Path) -> Any:
        kept = {
            step.name: {name: x.tobytes() for name, x in helpers.saved_arrays(step).items()}
            for step in Run(run).step_folders()
        }
        return kept, helpers.logged(run, "loss"), helpers.logged(run, "dev_accuracy")

    identical = outcome(broken) == outcome(unbroken)
    return {"kills": killed, "during_saves": during_saves, "steps": steps, "identical": identical}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    with tempfile.TemporaryDirectory() as scratch:
        result = soak(Path(scratch), parser.parse_args().kills)
    print(json.dumps(result))
    sys.exit(not result["identical"])
