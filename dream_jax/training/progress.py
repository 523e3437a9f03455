"""Takes each step's figures to the run's logs, the progress bar and any watchers."""

import contextlib
import json
import math
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c
from tqdm import tqdm

from dream_jax.console import warn
from dream_jax.errors import DivergedError, UserError
from dream_jax.storage import files, logs
from dream_jax.storage.runs import Run
from dream_jax.training.chips import CHIPS
from dream_jax.training.distributed import is_leader, say, together
from dream_jax.training.watch import Watch

_ON_THE_BAR = {"loss": "loss {:.3f}", "tokens_per_second": "{:,.0f} tokens/s", "mfu": "{:.0%} MFU"}


def _event(**fields: Any) -> bytes:
    """One TFRecord. tensorboardX's own writer blocks for ever once a write has failed."""
    body = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(body)), body
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _scalars(step: int, **values: float) -> bytes:
    scalars = [Summary.Value(tag=name, simple_value=x) for name, x in values.items()]
    return _event(step=step, summary=Summary(value=scalars))


def write_events(run: Run, name: str, records: Sequence[dict[str, Any]]) -> None:
    """Shows another process's figures in TensorBoard. Each call gives them all."""
    events = [_event(file_version="brain.Event:2"), *(_scalars(**each) for each in records)]
    files.write_bytes(run.events_folder / name / "events.out.tfevents.0", b"".join(events))


class MetricsLog:
    """JSON Lines and TensorBoard events. Every process keeps the records, and the leader writes."""

    def __init__(self, run: Run, resumed_step: int):
        # Steps past the checkpoint are about to be taken, and logged, again.
        self.records = [x for x in together(run.own_metrics) if x["step"] <= resumed_step]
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
            events.append(_scalars(step, **values))

    def flush(self) -> None:
        for log in self._logs:
            log.flush()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for log in self._logs:
                stack.callback(log.close)


def speed(mesh: Mesh, seconds: float, tokens: float, flop: float) -> dict[str, float]:
    """What a device or a learner cannot tell is left out."""
    devices = mesh.local_devices
    peak = sum(c.tflops * 1e12 for c in CHIPS.values() if devices[0].device_kind in c.kinds)
    held = max((each.memory_stats() or {}).get("peak_bytes_in_use", 0) for each in devices)
    rates = {
        "tokens_per_second": tokens / seconds,
        "mfu": flop / seconds / (mesh.size * peak) if peak else 0,
        "memory_gib": held / 2**30,
    }
    return {"seconds": round(seconds, 4)} | {name: rate for name, rate in rates.items() if rate}


class Progress:
    def __init__(self, log: MetricsLog, watch: Watch, mesh: Mesh, done: int, total: int):
        self.log, self._watch, self._mesh = log, watch, mesh
        self.step_began = time.perf_counter()  # To be moved on after a pause, such as a save.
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
        jax.copy_to_host_async(metrics)
        self.catch_up()
        self._running = step, metrics
        if is_done:
            self.catch_up()

    def catch_up(self) -> None:
        """Waits for the running step, and records it."""
        if self._running is None:
            return
        step, metrics = self._running
        self._running = None
        jax.block_until_ready(metrics)  # Raises a failed step's error, where a copy might abort.
        values = {name: np.asarray(x).item() for name, x in sorted(metrics.items())}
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
        now = time.perf_counter()
        tokens, flop = values.pop("tokens", 0), values.pop("flop", 0)
        values |= speed(self._mesh, now - self.step_began, tokens, flop)
        self.step_began = now
        self.write(step, values)
        notes = (form.format(values[name]) for name, form in _ON_THE_BAR.items() if name in values)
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
                    kept = run.events_folder / path.relative_to(scratch)
                    files.write_bytes(kept, path.read_bytes())
            except (jax.errors.JaxRuntimeError, UserError) as error:
                warn(f"The profile is lost, and training goes on. {error}")
