"""The host's own work for one step of `ftlmpp`, which an accelerator's step has to hide.

The real loop runs on real batches, with a state of as many arrays as GPT-2's. Only the device's
arithmetic is taken away. The figure is the CPU time of all threads, so a busy machine hardly moves
it. It leaves out a real device's transfers and kernel launches.

Example:
  python -m benchmarks.host_step --data=dream
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax.numpy as jnp

import dream_jax
from dream_jax.storage import hub
from dream_jax.training import runtime
from dream_jax.training.engine import Engine
from dream_jax.training.watch import Watch

_WARM_STEPS, _STEPS = 200, 1000
_LOGGED = ("loss", "option_loss", "lm_loss", "accuracy", "asked", "questions", "gradient_norm")


def _idle_step(engine: Engine, state: Any, frozen: Any, batch: Any, *scalars: Any) -> tuple:
    used = sum(jnp.float32(each.ravel()[0]) for each in [*batch.values(), *scalars])
    return state, {name: used + n for n, name in enumerate([*_LOGGED, "tokens", "fill", "flop"])}


def _narrow_backbone(name: str, folder: Path) -> str:
    """The same tokenizer and depth. Width costs the host nothing."""
    source = hub.find_model(name, "", weights=False).folder
    folder.mkdir()
    (folder / "tokenizer.json").write_bytes((source / "tokenizer.json").read_bytes())
    shape = json.loads((source / "config.json").read_text()) | {"n_embd": 24}
    (folder / "config.json").write_text(json.dumps(shape))
    return str(folder)


def measure(data: str, scans: bool) -> float:
    """In milliseconds."""
    times = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(Engine, "_train_step", _idle_step),
        mock.patch.object(Watch, "record", lambda *_: times.append(time.process_time())),
    ):
        config = dream_jax.load_config("ftlmpp")
        config.model.backbone = _narrow_backbone(config.model.backbone, Path(scratch, "model"))
        config.model.pretrained, config.model.scan_layers = False, scans
        config.train.max_steps = _WARM_STEPS + _STEPS
        dream_jax.train(config, dream_jax.load_questions(data, "train"), Path(scratch, "run"))
    return 1000 * (times[-1] - times[_WARM_STEPS - 1]) / _STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="dream")
    data = parser.parse_args().data
    runtime.use_compilation_cache()
    print(json.dumps({"scanned_ms": measure(data, True), "unrolled_ms": measure(data, False)}))


if __name__ == "__main__":
    main()
