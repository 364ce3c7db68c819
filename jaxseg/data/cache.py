"""Decoded arrays, kept in memory up to a budget and on disk beyond it.

A cache lives no longer than its process, so it never serves a file that changed between runs.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import psutil

from jaxseg.files import cache_folder

_MEMORY_SHARE = 0.4
_DISK_LEFT_FREE = 2 * 2**30

Arrays = Sequence[np.ndarray | None]


class _Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Cache:
    """Safe to use from threads. What fits on neither is not kept."""

    def __init__(self, gigabytes: float | None) -> None:
        self._room = _MEMORY_SHARE * _free_memory() if gigabytes is None else gigabytes * 1e9
        self._entries: dict[Hashable, Sequence[np.ndarray | _Spilled | None]] = {}
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._end = 0
        self._disk_room = 0

    def put(self, key: Hashable, arrays: Arrays) -> None:
        size = sum(array.nbytes for array in arrays if array is not None)
        with self._lock:
            fits = size <= self._room
            self._room -= size * fits
        if fits:
            self._entries[key] = [None if array is None else _read_only(array) for array in arrays]
            return
        with contextlib.suppress(OSError):  # With no room on disk, the file is decoded again.
            self._entries[key] = [None if array is None else self._spill(array) for array in arrays]

    def get(self, key: Hashable) -> Arrays | None:
        if (entry := self._entries.get(key)) is None:
            return None
        return [self._load(part) if isinstance(part, _Spilled) else part for part in entry]

    def forget(self, keys: Sequence[Hashable]) -> None:
        for key in keys:
            self._entries.pop(key, None)

    def _spill(self, array: np.ndarray) -> _Spilled:
        with self._lock:
            if self._file is None:
                # Not the temporary folder, which is often memory itself.
                folder = cache_folder()
                folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                self._disk_room = shutil.disk_usage(folder).free - _DISK_LEFT_FREE
            offset = self._end
            if offset + array.nbytes > self._disk_room:
                raise OSError("The disk is nearly full.")
            self._end += array.nbytes
        if os.pwrite(self._file.fileno(), np.ascontiguousarray(array).data, offset) < array.nbytes:
            raise OSError("The disk is full.")
        return _Spilled(offset, array.shape, array.dtype)

    def _load(self, part: _Spilled) -> np.ndarray:
        assert self._file is not None
        array = np.empty(part.shape, part.dtype)
        os.preadv(self._file.fileno(), [array.data], part.offset)
        return array


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _free_memory() -> int:
    """What the machine has free, or what a container or `ulimit -v` allows, if that is less."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            free = min(free, limit - process.memory_info().vms)
    return free
