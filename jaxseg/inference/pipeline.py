"""Keeping the devices busy: images are gathered into batches, and those launched ahead."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import jax

from jaxseg import sharding
from jaxseg.data.parallel import work_behind

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_BYTES_WAITING = 2**30
_MOST_PIXELS_TO_OVERLAP = 1024 * 1024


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


def launched(
    launch: Callable[[Item], Result], batches: Iterable[Item], pixels: Callable[[Item], float]
) -> Iterator[tuple[Item, Result]]:
    """Each batch and its `launch`, in order.

    One program leaves a CPU's cores partly idle, and one thread's launches run in turn, so two
    threads launch there. A batch of many `pixels` runs alone, to spare memory.
    """
    # Several devices must get their programs in one order.
    is_one_cpu = jax.local_device_count() == 1 and not sharding.on_accelerator()

    def overlaps(batch: Item) -> bool:
        return is_one_cpu and pixels(batch) <= _MOST_PIXELS_TO_OVERLAP

    def finish(batch: Item) -> tuple[Item, Result]:
        return batch, jax.block_until_ready(launch(batch))

    for in_pairs, run in itertools.groupby(batches, overlaps):
        if in_pairs:
            yield from work_behind(([functools.partial(finish, it)] for it in run), backlog=1)
        else:
            yield from ((batch, launch(batch)) for batch in run)
