"""What was last decoded of large images. Their blocks are read in order, so each is done once."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

MOST_ROW_BYTES = 2**29


class _Rows(NamedTuple):
    file: str
    nbytes: int
    content: Any


_lock = threading.RLock()
_rows: dict[Hashable, _Rows] = {}


def read_once(read: Callable[..., T], *arguments: Any) -> T:
    """For an image that cannot be read in windows. The last two are kept."""
    with _lock:
        return _remembered(read, *arguments)


@functools.lru_cache(maxsize=2)
def _remembered(read: Callable[..., Any], *arguments: Any) -> Any:
    return read(*arguments)


def rows_once(read: Callable[[], T], file: str, which: Hashable, nbytes: int) -> T:
    """For rows of a raster. A file keeps two lots, since threads straddle two rows of blocks."""
    with _lock:
        if (file, which) not in _rows:
            for key in [key for key, rows in _rows.items() if rows.file == file][:-1]:
                del _rows[key]
            while _rows and nbytes + sum(rows.nbytes for rows in _rows.values()) > MOST_ROW_BYTES:
                del _rows[next(iter(_rows))]
            _rows[file, which] = _Rows(file, nbytes, read())
        return _rows[file, which].content


def forget_recent() -> None:
    with _lock:
        _remembered.cache_clear()
        _rows.clear()
