"""Turns the work of each step, and the time between steps, into the speed that a run logs."""

import time
from typing import Any

from jax.sharding import Mesh

from dream_jax.training.chips import CHIPS


class Speedometer:
    def __init__(self, mesh: Mesh):
        self._devices = mesh.local_devices
        kind = self._devices[0].device_kind
        self._peak = sum(mesh.size * c.tflops * 1e12 for c in CHIPS.values() if kind in c.kinds)
        self.restart()

    def restart(self) -> None:
        """Call after a pause, such as an evaluation, that is no part of the next step."""
        self._clock = time.perf_counter()

    def read(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """The step's metrics, with rates for its counts. What a device cannot tell is left out."""
        previous = self._clock
        self.restart()
        seconds, values = self._clock - previous, dict(metrics)
        tokens, flop = values.pop("tokens", 0), values.pop("flop", 0)
        held = max((d.memory_stats() or {}).get("peak_bytes_in_use", 0) for d in self._devices)
        rates = {
            "tokens_per_second": tokens / seconds,
            "mfu": self._peak and flop / seconds / self._peak,
            "memory_gib": held / 2**30,
        }
        return values | {"seconds": round(seconds, 4)} | {k: v for k, v in rates.items() if v}
