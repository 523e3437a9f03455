"""Process-wide settings of JAX and of memory. The commands apply them, and no import does."""

import ctypes
import importlib.util
import mmap
import os
import platform
import sys
import threading
import time
from pathlib import Path
from typing import Any

import jax

from dream_jax.errors import UserError
from dream_jax.storage import files

_HEARTBEAT_SECONDS = 30  # How long the others outlive a dead process.
_OF_ABANDONED_TRANSFERS = ("Event loop is closed", "Encountered error while reading array")
_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_TRIM_SECONDS = 3
_GROWTH = 1.05  # Of resident memory since the last trim.


def start(
    deterministic: bool = False,
    cluster: str | None = None,
    coordinator: str | None = None,
    count: int | None = None,
    process_id: int | None = None,
) -> None:
    """Call before anything touches a device."""
    if deterministic:  # XLA reads its flags once, as it starts.
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}".strip()
    # The rule-based scorer computes in float64 on the host, even under JAX_PLATFORMS=tpu.
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")  # The first stays the default.
    sys.unraisablehook = _hide_abandoned_transfers
    if not has_accelerator_plugin():
        keep_freed_memory()
    join_cluster(cluster, coordinator, count, process_id)
    use_compilation_cache()


def check_deterministic() -> None:
    if jax.default_backend() == "gpu" and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
        raise UserError(
            "config.train.deterministic must be known before JAX starts. Give it as a flag, or "
            f"start Python with XLA_FLAGS={_DETERMINISTIC} in its environment."
        )


def use_compilation_cache() -> None:
    # Only process 0 writes to the cache, so it may load a program that the others compile. GPU
    # processes share out the tuning of kernels, and would wait for it for ever. Under JAX 0.12,
    # CPU processes then hang in the program's collectives.
    if jax.distributed.is_initialized() and jax.default_backend() != "tpu":
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _hide_abandoned_transfers(event: Any) -> None:
    """Once one array fails to be written or read, each other one would print a traceback."""
    if not str(event.exc_value).startswith(_OF_ABANDONED_TRANSFERS):
        sys.__unraisablehook__(event)


def join_cluster(
    cluster: str | None, coordinator: str | None, count: int | None, process_id: int | None
) -> None:
    """Starts JAX's distributed runtime if asked to. Only `cluster` lets JAX look around."""
    by_hand = (coordinator, count, process_id)
    if cluster and by_hand == (None, None, None):
        try:
            # Given no method, JAX tells a TPU under GKE from one under Compute Engine.
            method = "slurm" if cluster == "slurm" else None
            jax.distributed.initialize(
                cluster_detection_method=method, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS
            )
        except (ValueError, KeyError) as error:
            raise UserError(f"--cluster={cluster} found no such cluster here: {error}") from None
    elif not cluster and coordinator and count and process_id in range(count):
        # JAX would listen on every interface, even for a coordinator on loopback.
        is_loopback = coordinator.startswith(("127.", "localhost:", "[::1]:"))
        jax.distributed.initialize(
            coordinator,
            count,
            process_id,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=coordinator if is_loopback else None,
        )
    elif cluster or by_hand != (None, None, None):
        raise UserError(
            "Give either --cluster, or all of --coordinator, --num_processes and --process_id "
            "(from 0 to one less than the count)."
        )


def has_accelerator_plugin() -> bool:
    """Answers before JAX starts its threads, which is when the allocator has to be set."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def keep_freed_memory(trim: bool = True) -> None:
    """XLA's CPU backend allocates a step's scratch space anew each time.

    glibc would hand those gigabytes back to the kernel, and then fault them in page by page.
    Keeping them fragments the heap, so a thread trims it whenever it has grown. That nearly
    always happens during a step, and so spares the one block that is worth keeping.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    # Else a step would take its scratch space before the last had freed its own.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_MMAP_MAX, 0)
    glibc.mallopt(_M_TRIM_THRESHOLD, -1)
    glibc.mallopt(_M_ARENA_MAX, 1)  # Only the main arena can hold blocks this large.
    _reserve_huge_pages(glibc)

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1])

    def trim_forever() -> None:
        trimmed = 0
        while True:
            time.sleep(_TRIM_SECONDS)
            if resident() > _GROWTH * trimmed:
                glibc.malloc_trim(0)
                trimmed = resident()

    if trim:
        threading.Thread(target=trim_forever, daemon=True).start()


def _reserve_huge_pages(glibc: ctypes.CDLL) -> None:
    """Leaves a large, untouched gap in the heap that the kernel will back with huge pages."""
    glibc.malloc.restype = ctypes.c_void_p
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE * 3 // 4
    if gap := glibc.malloc(ctypes.c_size_t(size)):
        glibc.malloc(2**28)  # Never used or freed. Trimming would remove a gap at the heap's end.
        start = ctypes.c_void_p(gap - gap % mmap.PAGESIZE)
        glibc.madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        glibc.free(ctypes.c_void_p(gap))
