"""Timing, memory, and a process of its own for each thing measured."""

import importlib.metadata
import multiprocessing
import os
import pkgutil
import platform
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

MAXRSS_IN_A_GIB = 2**30 if sys.platform == "darwin" else 2**20

_subject: Any = None  # In a worker process, what it measures.


def versions() -> dict[str, Any]:
    libraries = {x: importlib.metadata.version(x) for x in ("jax", "torch", "transformers", "peft")}
    return {"cores": os.cpu_count(), "kind": platform.machine(), **libraries}


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def _create(name: str, *arguments: Any) -> None:
    global _subject
    _subject = pkgutil.resolve_name(name)(*arguments)


def _call(method: str, *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = getattr(_subject, method)(*arguments)
    return time.perf_counter() - start, result


def _peak_gib() -> float:
    try:  # Linux carries the parent's ru_maxrss over to a child, and VmHWM it does not.
        with open("/proc/self/status") as status:
            return next(int(x.split()[1]) for x in status if x.startswith("VmHWM")) / 2**20
    except FileNotFoundError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_IN_A_GIB


class Isolated:
    """An object in another process, so that it shares no threads, allocator or peak memory."""

    def __init__(self, name: str, *arguments: Any):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_create, name, *arguments).result()

    def timed(self, method: str, *arguments: Any) -> tuple[float, Any]:
        return self._pool.submit(_call, method, *arguments).result()

    def __call__(self, method: str, *arguments: Any) -> Any:
        return self.timed(method, *arguments)[1]

    def peak_gib(self) -> float:
        return self._pool.submit(_peak_gib).result()

    def close(self) -> None:
        self._pool.shutdown()
