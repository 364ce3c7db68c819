"""Work on many files: in threads on one host, and shared out between hosts."""

import collections
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_THREADS = min(_CORES or 1, 32)


def in_threads(function: Callable[[T], R], items: Sequence[T], title: str) -> Iterator[R]:
    """Yields the results in order, with a progress bar if they take a while."""
    jobs = ([functools.partial(function, item)] for item in items)
    threads = _THREADS + 1  # One more than the cores, to wait for the disk.
    results = work_behind(jobs, 2 * threads, threads)
    yield from tqdm(results, title, len(items), leave=False, delay=1, disable=None)


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(read, items)` in threads, a few items ahead of the caller."""
    return work_behind(([functools.partial(read, item)] for item in items), _THREADS + 1)


def work_behind(
    batches: Iterable[Sequence[Callable[[], R]]], backlog: int, threads: int = _THREADS
) -> Iterator[R]:
    """Runs jobs in threads and yields their results in order, with `backlog` batches pending."""
    pool = ThreadPoolExecutor(threads)
    pending: collections.deque[list[Future[R]]] = collections.deque()
    try:
        for jobs in batches:
            pending.append([pool.submit(job) for job in jobs])
            if len(pending) > backlog:
                yield from (future.result() for future in pending.popleft())
        while pending:
            yield from (future.result() for future in pending.popleft())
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
