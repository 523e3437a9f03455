"""A run's metrics, as JSON Lines and TensorBoard events, and its profile."""

import contextlib
import json
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.storage import files, logs
from dream_jax.storage.runs import Run
from dream_jax.training.distributed import is_leader, together


def _event(**fields: Any) -> bytes:
    """One TFRecord. tensorboardX's own writer blocks for ever once a write has failed."""
    body = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(body)), body
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


@contextlib.contextmanager
def profiling(run: Run) -> Iterator[None]:
    """A profile that cannot be written is no reason to lose the run."""
    with tempfile.TemporaryDirectory() as scratch:  # XLA's own writer may not know buckets.
        jax.profiler.start_trace(scratch)
        try:
            yield
        finally:
            try:
                jax.profiler.stop_trace()
                for path in filter(Path.is_file, Path(scratch).rglob("*")):
                    copy = run.events_folder / path.relative_to(scratch)
                    files.write_bytes(copy, path.read_bytes())
            except (jax.errors.JaxRuntimeError, UserError) as error:
                warn(f"The profile is lost, and training goes on. {error}")


class MetricsLog:
    """Every process keeps the records, and the leader writes them."""

    def __init__(self, run: Run, resumed_step: int):
        # Steps past the checkpoint are about to be taken, and logged, again.
        self.records = [each for each in together(run.metrics) if each["step"] <= resumed_step]
        self._logs = together(lambda: self._open(run, resumed_step) if is_leader() else [])

    def _open(self, run: Run, resumed_step: int) -> list[logs.LocalLog | logs.BucketLog]:
        kept = "".join(f"{json.dumps(record)}\n" for record in self.records).encode()
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        events = logs.open_log(run.events_folder / name, b"", run.path)
        events.append(_event(file_version="brain.Event:2"))
        # This tells TensorBoard to forget the later steps of earlier files.
        events.append(_event(step=resumed_step + 1, session_log=SessionLog(status="START")))
        return [logs.open_log(run.metrics_file, kept, run.path), events]

    def write(self, step: int, values: dict[str, Any]) -> None:
        self.records.append({"step": step, **values})
        if self._logs:
            lines, events = self._logs
            lines.append(f"{json.dumps(self.records[-1])}\n".encode())
            scalars = [Summary.Value(tag=name, simple_value=x) for name, x in values.items()]
            events.append(_event(step=step, summary=Summary(value=scalars)))

    def flush(self) -> None:
        for log in self._logs:
            log.flush()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for log in self._logs:
                stack.callback(log.close)
