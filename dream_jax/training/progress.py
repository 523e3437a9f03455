"""Takes each step's metrics to the log, the progress bar and any watchers."""

import math
import sys
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from dream_jax.errors import DivergedError
from dream_jax.training.distributed import is_leader, say
from dream_jax.training.engine import Engine
from dream_jax.training.metrics import MetricsLog
from dream_jax.training.speed import Speedometer
from dream_jax.training.watching import Watch


class Progress:
    def __init__(self, log: MetricsLog, watch: Watch, engine: Engine, done: int, total: int):
        self.log, self._watch, self.speed = log, watch, Speedometer(engine.mesh)
        self._running: tuple[int, dict[str, Any]] | None = None
        self._bar = tqdm(
            total=total,
            initial=done,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 20,
            disable=not is_leader(),
        )

    def add_step(self, step: int, metrics: dict[str, Any]) -> None:
        """A step that is still running is read later, so the device never waits for the host."""
        is_done = metrics["loss"].is_ready()
        self.catch_up()
        self._running = step, metrics
        if is_done:
            self.catch_up()

    def catch_up(self) -> None:
        """Waits for the running step, and records it."""
        if self._running is None:
            return
        (step, metrics), self._running = self._running, None
        jax.block_until_ready(metrics)  # Raises a failed step's error, where a copy might abort.
        values = {name: np.asarray(x).item() for name, x in jax.device_get(metrics).items()}
        if not all(map(math.isfinite, values.values())):
            raise DivergedError(
                f"The loss or its gradient is not finite at step {step}. Earlier checkpoints are "
                "kept. Try a lower config.train.learning_rate in a new --workdir."
            )
        # `asked` is the share of a batch that is questions, and not bare text.
        if asked := values.pop("asked", None):
            values["accuracy"] /= round(asked, 6)
        elif asked == 0:
            del values["accuracy"]
        values = self.speed.read(values)
        self.write(step, values)
        shown = {
            "loss": "loss {:.3f}",
            "tokens_per_second": "{:,.0f} tokens/s",
            "mfu": "{:.0%} MFU",
        }
        notes = (form.format(values[name]) for name, form in shown.items() if name in values)
        self._bar.set_postfix_str(", ".join(notes), refresh=False)
        self._bar.update()

    def write(self, step: int, values: dict[str, Any]) -> None:
        self.log.write(step, values)
        self._watch.record({"step": step, **values})

    def close(self) -> None:
        self._bar.close()
        if rates := [r["tokens_per_second"] for r in self.log.records if "tokens_per_second" in r]:
            say(f"The median step trained on {np.median(rates):,.0f} tokens a second.")
        self.log.close()
