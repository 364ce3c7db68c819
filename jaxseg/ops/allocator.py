"""Sparing the CPU a page fault for every page of every step."""

import ctypes
import functools
import importlib.util
import mmap
import os
import platform
import threading
import time

import psutil

# From glibc's malloc.h and mman.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
MADV_HUGEPAGE = 14
SLACK_BYTES = 2**27
POLL_SECONDS = 0.02


@functools.cache
def keep_freed_memory() -> None:
    """Has glibc keep freed memory for reuse. Call it before JAX starts its threads.

    XLA's CPU back end allocates its scratch space anew for each call. By default glibc hands so
    large a block back to the kernel, which must then fault in and zero every page at every step.
    """
    plugins = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not plugins  # Asking would start JAX.
    if on_cpu and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_ARENA_MAX, 1)  # Only the main arena can hold a block above 64 MB.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        threading.Thread(target=_limit_growth, args=(libc,), name="trim", daemon=True).start()


def _limit_growth(libc: ctypes.CDLL) -> None:
    """Returns freed pages whenever the process outgrows the most that it has really needed.

    An aligned block may not fit the hole that it left, so the scratch space moves now and then,
    and each place where it has been would stay resident. Huge pages make such a move cheap.
    """
    libc.sbrk.restype = ctypes.c_size_t
    libc.madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    process, needed, slack = psutil.Process(), 0, SLACK_BYTES
    advised = libc.sbrk(0) // mmap.PAGESIZE * mmap.PAGESIZE
    while True:
        time.sleep(POLL_SECONDS)
        if (end := libc.sbrk(0) // mmap.PAGESIZE * mmap.PAGESIZE) > advised:
            libc.madvise(advised, end - advised, MADV_HUGEPAGE)
            advised = end
        if process.memory_info().rss > needed + slack:
            libc.malloc_trim(0)
            left = process.memory_info().rss
            # Scratch space that alternates between two places would be faulted in at every call.
            slack = SLACK_BYTES if left > needed + SLACK_BYTES // 2 else 2 * slack
            needed = max(needed, left)
