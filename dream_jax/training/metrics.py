"""A run's metrics, as JSON Lines and TensorBoard events."""

import json
import math
import time
from typing import Any

from tensorboardX import SummaryWriter

from dream_jax.storage import files
from dream_jax.storage.runs import Run
from dream_jax.training.distributed import is_leader

_FLUSH_SECONDS = 10


class MetricsLog:
    """Every process keeps the records, and the leader writes them.

    The file is replaced whole, since a bucket cannot append and a crash must not leave half a line.
    """

    def __init__(self, run: Run, resumed_step: int):
        self._path = run.metrics_file
        # Steps past the checkpoint are about to be taken, and logged, again.
        self.records = [each for each in run.metrics() if each["step"] <= resumed_step]
        self._lines = [json.dumps(record) + "\n" for record in self.records]
        self._flushed = -math.inf
        self._events = None
        if is_leader():
            self._events = SummaryWriter(str(run.path / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, values: dict[str, Any]) -> None:
        self.records.append({"step": step, **values})
        self._lines.append(json.dumps(self.records[-1]) + "\n")
        if self._events:
            for name, value in values.items():
                self._events.add_scalar(name, value, step)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._flushed = time.monotonic()
        if self._events:
            files.write_text(self._path, "".join(self._lines))

    def close(self) -> None:
        if self._events:
            self._events.close()
        self.flush()
