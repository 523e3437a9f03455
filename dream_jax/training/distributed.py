"""What several processes must agree on. With one process, each of these is trivial."""

import contextlib
import hashlib
import itertools
import json
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from dream_jax import console
from dream_jax.errors import DamagedError, Stopped, UserError
from dream_jax.storage import files

T = TypeVar("T")

_STEPS = itertools.count()  # Of every run in this process: JAX needs a count that never goes back.


def is_leader() -> bool:
    """The one process that writes logs and predictions."""
    return jax.process_index() == 0


def say(message: str) -> None:
    if is_leader():
        console.say(message)


def gather(value: Any) -> list[Any]:
    """Every process's JSON value, in order. It is also a barrier."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(json.dumps(value).encode(), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(data))).max()
    padded = np.pad(data, (0, -(-longest // 256) * 256 - len(data)), constant_values=ord(" "))
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def together(action: Callable[[], T]) -> T:
    """Runs `action` everywhere. If it is refused or cannot read or write anywhere, all raise."""
    try:
        result = action()
    except Exception as error:
        if isinstance(error, UserError) or files.is_io_error(error):
            gather([str(error), isinstance(error, DamagedError)])
        raise
    if failures := list(filter(None, gather(None))):
        message, is_damage = failures[0]
        raise (DamagedError if is_damage else UserError)(message)
    return result


def by_leader(action: Callable[[], object]) -> None:
    together(action if is_leader() else lambda: None)


def check_same_everywhere(what: str, value: Any) -> None:
    if len(set(gather(hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()))) > 1:
        raise UserError(f"The hosts disagree on {what}. Give every host the same.")


def check_shared(folder: epath.Path) -> None:
    if jax.process_count() == 1:
        return
    probe = folder / gather(f".probe-{uuid.uuid4().hex}")[0]
    by_leader(lambda: files.write_text(probe, ""))
    blind = [n for n, sees in enumerate(gather(probe.exists())) if not sees]
    by_leader(lambda: probe.unlink(missing_ok=True))
    if blind:
        raise UserError(
            f"The hosts do not share the run folder: process {blind[0]} cannot see what process 0 "
            "wrote. Put --workdir on a shared disk or in a bucket (gs://...)."
        )


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function, to call once a step, that gives the signal to save and stop for, or 0.

    Several processes must stop at one step, which JAX's runtime arranges on SIGTERM. One process
    also stops on Ctrl-C, and a second Ctrl-C ends it at once.
    """
    if jax.process_count() > 1:
        must_stop = multihost_utils.reached_preemption_sync_point
        yield lambda: signal.SIGTERM if must_stop(next(_STEPS)) else 0
        return
    received: list[int] = []

    def request(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield lambda: received[0] if received else 0
        if received:  # It came after the last step, and must still end a sweep.
            raise Stopped(128 + received[0])
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Alarm:
    """Rings at the same step on every process, by the leader's clock.

    To agree is to wait for the device, so they agree only about ten times in each period. Each
    time the leader also says at which step they will next look.
    """

    def __init__(self, seconds: float):
        self._seconds, self._gap, self._steps_left = seconds, 1, 1
        self._set_at = self._looked_at = time.monotonic()

    def reset(self) -> None:
        self._set_at = time.monotonic()

    def rings(self, running: Any = None) -> bool:
        """Call once a step, with its result. An alarm of no seconds never rings."""
        self._steps_left -= 1
        if not self._seconds or self._steps_left:
            return False
        jax.block_until_ready(running)
        now = time.monotonic()
        is_early = now - self._looked_at < self._seconds / 10
        gap = 2 * self._gap if is_early else max(1, self._gap // 2)
        is_due, self._gap = gather([now - self._set_at >= self._seconds, gap])[0]
        self._looked_at, self._steps_left = now, self._gap
        return is_due
