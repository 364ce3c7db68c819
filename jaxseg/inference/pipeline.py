"""Keeping the devices busy: reading, the network and the caller's work all overlap."""

import collections
import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import grain

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 16)


def read_ahead(read: Callable[[int], Item], indices: Sequence[int]) -> Iterator[Item]:
    if len(indices) <= 1:
        yield from map(read, indices)
        return
    options = grain.ReadOptions(_THREADS, 2 * _THREADS)
    items = grain.MapDataset.source(indices).map(read).to_iter_dataset(options)
    with contextlib.closing(iter(items)) as ahead:
        yield from ahead


def grouped(
    items: Iterable[Item], key: Callable[[Item], Hashable], size: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Lists of `size` items with one key, and at the end what is left of each key."""
    waiting = collections.defaultdict(list)
    for item in items:
        waiting[key(item)].append(item)
        if len(waiting[key(item)]) == size(item):
            yield waiting.pop(key(item))
    yield from waiting.values()


def work_behind(jobs: Iterable[Callable[[], Result]], backlog: int) -> Iterator[Result]:
    """Runs jobs in threads and yields their results in order, with at most `backlog` pending."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: collections.deque = collections.deque()
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > backlog:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
