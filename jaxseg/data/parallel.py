"""Work on many files: in Grain's threads on one host, and shared out between hosts."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 64
_WORTH_GRAIN = 16  # Importing it loads JAX, which takes longer than reading a few files.


def in_threads(function: Callable[[T], R], items: Sequence[T], title: str) -> Iterator[R]:
    """Yields the results in order, with a progress bar if they take a while."""
    if len(items) < _WORTH_GRAIN:
        yield from map(function, items)
        return
    import grain

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(_MOST_THREADS, (cores or 1) + 1)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    # Wrapped, because Grain takes a result of None for an element that was filtered out.
    results = grain.MapDataset.range(len(items)).map(lambda index: (function(items[index]),))
    bar = tqdm(
        results.to_iter_dataset(options), title, len(items), leave=False, delay=1, disable=None
    )
    for (result,) in bar:
        yield result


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
