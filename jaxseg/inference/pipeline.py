"""Keeping the devices busy: reading, the network and the caller's work all overlap."""

import collections
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_THREADS = min(_CORES or 1, 32)
_MOST_BYTES_WAITING = 2**30


def read_ahead(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(read, items)` in threads, a few items ahead of the caller."""
    return work_behind(([functools.partial(read, item)] for item in items), _THREADS + 1)


def grouped(
    items: Iterable[Item],
    key: Callable[[Item], Hashable],
    size: Callable[[Item], int],
    nbytes: Callable[[Item], int],
) -> Iterator[list[Item]]:
    """Lists of `size` items with one key; shorter ones at the end, or if too much is waiting."""
    waiting: dict[Hashable, list[Item]] = collections.defaultdict(list)
    held: collections.Counter[Hashable] = collections.Counter()
    for item in items:
        kind = key(item)
        waiting[kind].append(item)
        held[kind] += nbytes(item)
        if len(waiting[kind]) < size(item):
            if held.total() <= _MOST_BYTES_WAITING:
                continue
            [(kind, _)] = held.most_common(1)
        del held[kind]
        yield waiting.pop(kind)
    yield from waiting.values()


def work_behind(
    batches: Iterable[Sequence[Callable[[], Result]]], backlog: int
) -> Iterator[Result]:
    """Runs jobs in threads and yields their results in order, with `backlog` batches pending."""
    pool = ThreadPoolExecutor(_THREADS)
    pending: collections.deque[list[Future[Result]]] = collections.deque()
    try:
        for jobs in batches:
            pending.append([pool.submit(job) for job in jobs])
            if len(pending) > backlog:
                yield from (future.result() for future in pending.popleft())
        while pending:
            yield from (future.result() for future in pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
