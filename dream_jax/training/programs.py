"""Compiles a job's programs ahead of their use, side by side, while its weights load."""

import os
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Any

import jax

# XLA compiles without Python's lock. Each thread can take a gigabyte.
_COMPILERS = futures.ThreadPoolExecutor(min(4, os.cpu_count() or 1), "compiler")


class Programs:
    """A jitted step, which is one program for each shape of its batch."""

    def __init__(self, step: Callable, batch_argument: int, **options: Any):
        self._step, self._batch_argument = jax.jit(step, **options), batch_argument
        self._compiling: dict[Hashable, futures.Future] = {}
        self.lower = self._step.lower

    def prepare(self, *abstract: Any) -> None:
        """Fills JAX's own cache, so that arguments of an unforeseen type cost only time."""
        if (shape := self._shape(abstract)) not in self._compiling:
            self._compiling[shape] = _COMPILERS.submit(lambda: self.lower(*abstract).compile())

    def __call__(self, *arguments: Any) -> Any:
        # An error in compiling comes again here, on the caller's thread.
        if compiling := self._compiling.get(self._shape(arguments)):
            futures.wait([compiling])
        return self._step(*arguments)

    def wait(self) -> None:
        futures.wait(self._compiling.values())

    def cancel(self) -> None:
        """Python would not exit before every program that waits for a thread was compiled."""
        self._compiling = {k: each for k, each in self._compiling.items() if not each.cancel()}

    def _shape(self, arguments: tuple) -> Hashable:
        return tuple(field.shape for _, field in sorted(arguments[self._batch_argument].items()))
