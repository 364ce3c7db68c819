"""Work on many files: in threads on one host, and shared out between hosts."""

import collections
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")

CORES = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
_THREADS = min(CORES + 1, 64)  # One more than the cores, to wait for the disk.


def in_threads(function: Callable[[T], R], items: Sequence[T], title: str) -> Iterator[R]:
    """Yields the results in order, with a progress bar if they take a while."""
    yield from tqdm(_ahead(function, items), title, len(items), leave=False, delay=1, disable=None)


def _ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Unlike the pool's own `map`, it holds only a few results that the caller has not taken."""
    pool = ThreadPoolExecutor(_THREADS)
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Hosts:
    index: int = 0
    count: int = 1
    gather: Callable[[bytes], list[bytes]] | None = None
    """Called by every host with its own bytes, returns those of all hosts in order."""

    def map(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        title: str,
        revive: Callable[[Any], R],
    ) -> list[R]:
        """Each host does its share and gets all results. `revive` restores one from JSON."""
        if self.gather is None or self.count == 1:
            return list(in_threads(function, items, title))
        start, stop = (len(items) * host // self.count for host in (self.index, self.index + 1))
        mine = list(in_threads(function, items[start:stop], title))
        shares = self.gather(json.dumps(mine).encode())
        return [revive(result) for share in shares for result in json.loads(share)]
