"""Process-wide JAX settings. The commands apply them; importing the library does not."""

import ctypes
import platform

import jax

from dream_jax import files
from dream_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def use_compilation_cache() -> None:
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_freed_memory() -> None:
    """XLA's CPU backend allocates a step's scratch space anew each time.

    glibc would hand those gigabytes back to the kernel, and then fault them in page by page.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)  # Only the main arena can hold blocks this large.


def release_idle_memory() -> None:
    """Call after one-off work, such as compiling or saving, whose memory would else be kept."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def join_cluster(
    cluster: str | None, coordinator: str | None, count: int | None, process_id: int | None
) -> None:
    """Starts JAX's distributed runtime if asked to. Only `cluster` lets JAX look around."""
    by_hand = (coordinator, count, process_id)
    if cluster and by_hand == (None, None, None):
        try:
            # Given no method, JAX tells a TPU under GKE from one under Compute Engine.
            method = "slurm" if cluster == "slurm" else None
            jax.distributed.initialize(cluster_detection_method=method)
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
            coordinator_bind_address=coordinator if is_loopback else None,
        )
    elif cluster or by_hand != (None, None, None):
        raise UserError(
            "Give either --cluster, or all of --coordinator, --num_processes and --process_id "
            "(from 0 to one less than the count)."
        )
