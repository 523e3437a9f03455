"""Tunes glibc's allocator for the large scratch buffers of a step on a CPU."""

import ctypes
import importlib.util
import mmap
import os
import platform
import threading
import time

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_TRIM_SECONDS = 3


def has_accelerator_plugin() -> bool:
    """Answers before JAX starts its threads, which is when the allocator has to be set."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def keep_freed_memory(trim: bool = True) -> None:
    """XLA's CPU backend allocates a step's scratch space anew each time.

    glibc would hand those gigabytes back to the kernel, and then fault them in page by page.
    Keeping them fragments the heap, so a thread trims it now and then. That nearly always
    happens during a step, and so spares the one block that is worth keeping.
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

    def trim_forever() -> None:
        while True:
            time.sleep(_TRIM_SECONDS)
            glibc.malloc_trim(0)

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
