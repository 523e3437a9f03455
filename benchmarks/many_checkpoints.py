"""What one `evaluate` of five LoRA checkpoints on three sets costs, beyond the scoring itself."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.measuring import Isolated

_CHECKPOINTS, _DIALOGUES = 5, 100


def _write_checkpoints(folders: list[Path], overrides: Mapping[str, Any]) -> None:
    """Untrained ones of different seeds, which cost as much to score as any."""
    from dream_jax import load_config
    from dream_jax.storage.experiment import Experiment
    from dream_jax.storage.runs import Run
    from dream_jax.systems import new_learner
    from dream_jax.training.checkpoints import Saver
    from dream_jax.training.engine import Engine, State

    for seed, folder in enumerate(folders):
        config = load_config("cpu", {**overrides, "train.seed": seed})
        engine = Engine(new_learner(config, ()))
        with closing(Saver(Run(folder), engine.learner, Experiment.of(config))) as saver:
            saver.save(1, State(engine.initial_parameters()[0], ()), None, {})


class _Command:
    """Runs it, and times each pass over a set's batches."""

    def run(self, flags: list[str]) -> list[float]:
        from dream_jax.launch import main
        from dream_jax.training.engine import Engine

        passes, batches = [], Engine.answer_batches

        def timed(*arguments: Any) -> Iterator[Any]:
            start = time.perf_counter()
            found = list(batches(*arguments))
            passes.append(time.perf_counter() - start)
            return iter(found)

        sys.argv = ["dream-jax", "evaluate", *flags]
        with mock.patch.object(Engine, "answer_batches", timed), suppress(SystemExit):
            main.main()
        return passes


def measure(data: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Each set is a slice of DREAM's dev split. Compilation is not cached."""
    overrides = {"model.backbone": "HuggingFaceTB/SmolLM2-135M", **overrides}
    with tempfile.TemporaryDirectory() as scratch:
        runs = [Path(scratch, f"run{n}") for n in range(_CHECKPOINTS)]
        Isolated(f"{__name__}:_write_checkpoints", runs, overrides).close()
        sets = [Path(scratch, f"set{n}.json") for n in range(3)]
        dialogues = json.loads((data / "dev.json").read_bytes())
        for n, path in enumerate(sets):
            path.write_text(json.dumps(dialogues[n * _DIALOGUES : (n + 1) * _DIALOGUES]))
        flags = [*(f"--checkpoint={x}" for x in runs), *(f"--data={x}" for x in sets)]
        with (
            mock.patch.dict("os.environ", JAX_COMPILATION_CACHE_DIR=f"{scratch}/compiled"),
            closing(Isolated(f"{__name__}:_Command")) as command,
        ):
            seconds, passes = command.timed("run", [*flags, f"--output={scratch}/scored"])
    # The first checkpoint's passes also compile.
    alone = _CHECKPOINTS * len(sets) * statistics.mean(passes[len(sets) :])
    return {"seconds": seconds, "scoring_seconds": alone, "ratio": seconds / alone}
