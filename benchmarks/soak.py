"""Kills a trainer at random moments, and checks that the run ends bit-identical to an unbroken one.

A fifth of the kills go to a run on two processes, and hit only one of the two.

Example:
  python -m benchmarks.soak --kills=20
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from dream_jax.launch.main import main as dream_jax_command
from dream_jax.storage.runs import Run
from tests import helpers

_SETTINGS = {
    "train.schedule_steps": 10_000,  # So that the run may end at any step up to this one.
    "train.checkpoint_every": 3,
    "train.eval_questions": 4,
}
_SURVIVOR_SECONDS = 120  # A process whose partner was killed must end by itself within this.

# Imports would be most of a short life, so trainers fork from a process that has done only those.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["dream_jax.workflows.train", "dream_jax.training.loop", "dream_jax.choice.learner"]
)


def _train(flags: Sequence[str], log: Path) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which each kill would leak.
    sys.argv = ["dream-jax", "train", "--config=tiny", "--data=sample", *flags]
    dream_jax_command()
    jax.distributed.shutdown()  # A forked process skips the exit handler that would do this.


@contextlib.contextmanager
def _training(run: Path, flags: Sequence[str], processes: int) -> Iterator[list[BaseProcess]]:
    log = run.with_suffix(".log")
    log.write_text("")
    trainers: list[BaseProcess] = [
        _FORKS.Process(target=_train, args=([*flags, f"--workdir={run}", *own], log))
        for own in (helpers.cluster_flags(processes) if processes > 1 else [[]])
    ]
    for trainer in trainers:
        trainer.start()
    try:
        yield trainers
    except AssertionError as error:
        raise AssertionError(f"{error}. The trainers said:\n{log.read_text()}") from None
    finally:
        for trainer in trainers:
            trainer.kill()


def _is_saving(run: Path) -> bool:
    return any(run.glob("checkpoints/*.orbax-checkpoint-tmp"))


def _logged_step(run: Path) -> int:
    return max((record["step"] for record in Run(run).metrics()), default=0)


def _wait_for_moment(kill: int, run: Path, trainers: list[BaseProcess]) -> None:
    """In turn: as a save begins, a few steps later, both again, and just after the restore."""

    def wait_for(condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            assert all(each.is_alive() for each in trainers), "A trainer ended by itself"
            assert time.monotonic() < deadline, "A trainer hangs"
            time.sleep(0.02)

    rng = random.Random(kill)
    if kill % 5 == 4:  # run.json is rewritten after the restore, and before the tidying up.
        written = (run / "run.json").stat().st_mtime_ns
        wait_for(lambda: (run / "run.json").stat().st_mtime_ns != written)
    else:
        logs = set(run.glob("tensorboard/*"))  # A new one opens once half-written saves are gone.
        wait_for(lambda: set(run.glob("tensorboard/*")) - logs)
        wait_for(lambda: _is_saving(run))
    if kill % 5 in (1, 3):
        later = _logged_step(run) + rng.randint(2, 6)
        wait_for(lambda: _logged_step(run) >= later)
    time.sleep(rng.uniform(0, 0.05))


def _outcome(run: Path) -> Any:
    kept = {
        step.name: {name: x.tobytes() for name, x in helpers.saved_arrays(step).items()}
        for step in Run(run).step_folders()
    }
    return kept, helpers.logged(run, "loss"), helpers.logged(run, "dev_accuracy")


def soak(folder: Path, kills: int, flags: Sequence[str] = (), processes: int = 1) -> dict[str, Any]:
    flags = [*helpers.as_flags(_SETTINGS | {"mesh.fsdp": processes}), *flags]
    unbroken, broken = folder / "unbroken", folder / "broken"
    killed = during_saves = 0
    for kill in range(kills):
        with _training(broken, [*flags, "--config.train.max_steps=10000"], processes) as trainers:
            _wait_for_moment(kill, broken, trainers)
            (victim := trainers[kill % processes]).kill()
            for trainer in trainers:
                trainer.join(_SURVIVOR_SECONDS)
                assert trainer.exitcode, "A process did not fail when its partner died"
        killed += victim.exitcode == -signal.SIGKILL
        during_saves += kill % 5 != 4 and _is_saving(broken)
        print(f"{killed} of {kills} kills, on {processes} process(es).", file=sys.stderr)

    steps = _logged_step(broken) + 3
    for run in (broken, unbroken):
        with _training(run, [*flags, f"--config.train.max_steps={steps}"], processes) as trainers:
            for trainer in trainers:
                trainer.join(3600)
                assert trainer.exitcode == 0, "A trainer did not finish"
    counts = {"processes": processes, "kills": killed, "during_saves": during_saves, "steps": steps}
    return counts | {"identical": _outcome(broken) == _outcome(unbroken)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    if not 1 <= kills <= 1000:
        parser.error("--kills must be from 1 to 1000")
    for processes, share in ((1, kills - kills // 5), (2, kills // 5)):
        if share:
            with tempfile.TemporaryDirectory() as scratch:
                result = soak(Path(scratch), share, processes=processes)
            print(json.dumps(result), flush=True)
            if not result["identical"] or result["kills"] < share:
                sys.exit(1)


if __name__ == "__main__":
    main()
