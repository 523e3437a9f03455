"""What several processes must agree on. With one process, each of these is trivial."""

import contextlib
import hashlib
import json
import signal
import threading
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
def stop_requests() -> Iterator[Callable[[int], int]]:
    """Yields a function, to call once a step, that gives the signal to save and stop for, or 0.

    Several processes must stop at one step, which JAX's runtime arranges on SIGTERM. One process
    also stops on Ctrl-C, and a second Ctrl-C ends it at once.
    """
    if jax.process_count() > 1:
        yield lambda step: signal.SIGTERM * multihost_utils.reached_preemption_sync_point(step)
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
        yield lambda step: received[0] if received else 0
        if received:  # It came after the last step, and must still end a sweep.
            raise Stopped(128 + received[0])
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
