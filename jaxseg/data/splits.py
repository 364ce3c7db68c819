"""Items served as examples, whole or in blocks."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from jaxtyping import Int16

from jaxseg.data.catalogue import Item, Pair
from jaxseg.data.example import Example
from jaxseg.data.labels import to_labels
from jaxseg.data.marks import Marks
from jaxseg.data.parallel import in_threads
from jaxseg.data.pixels import Header, Layout, Window
from jaxseg.data.problems import MAX_RASTER_PIXELS, FileError
from jaxseg.data.resizing import working_size
from jaxseg.data.survey import Reader, Task

T = TypeVar("T")

WHOLE_BLOCK = 4096
"""Images that are not trained on are cut when over twice this long, to bound memory."""


class ItemSplit:
    """The `Split` of every format."""

    def __init__(
        self,
        tasks: Sequence[Task],
        reader: Reader,
        targets: dict[int, int] | None = None,
        sizes: Sequence[tuple[int, int]] | None = None,
        has_anomalies: bool = False,
    ) -> None:
        """`targets` gives each mask value's label, and `sizes` are those before any resizing."""
        self._tasks, self._reader, self._targets, self._sizes = tasks, reader, targets or {}, sizes
        self.has_anomalies = has_anomalies

    @functools.cached_property
    def items(self) -> list[Item]:
        return [task.item for task in self._tasks]

    @functools.cached_property
    def names(self) -> list[str]:
        return [task.item.name for task in self._tasks]

    @functools.cached_property
    def paths(self) -> list[tuple[str, ...]]:
        """Each image's files: one, one for each band, or none if it is in a record or an array."""
        return [task.item.paths for task in self._tasks]

    @functools.cached_property
    def sizes(self) -> list[tuple[int, int]]:
        """An image whose header is unreadable has size (0, 0), and raises when it is indexed."""
        sizes = self._sizes or list(in_threads(size_of, self.items, "Measuring"))
        return [
            working_size(size, task.resize) if all(size) else size
            for size, task in zip(sizes, self._tasks, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int, /) -> Example:
        task = self._tasks[index]
        image, valid, indices, keys = self._reader.arrays(task)
        assert image is not None
        if indices is None or keys is None:
            return Example(task.item.name, image, None, valid)
        mask = self._labels(task.item, Marks(indices, keys), valid)
        return Example(task.item.name, image, mask, valid)

    def mask(self, index: int) -> Int16[np.ndarray, "height width"] | None:
        """An example's labels. The image is decoded only if it may have no-data, as TIFFs can."""
        item, resize = self._tasks[index]
        if resize or item.may_lack_data or self._reader.cache is not None:
            return self[index].mask
        marks = self._reader.marks(item)
        return None if marks is None else self._labels(item, marks, None)

    def _labels(self, item: Item, marks: Marks, valid: np.ndarray | None) -> np.ndarray:
        return to_labels(marks, self._targets, item.label_file or item.file, valid)


def spread(items: list[T], most: int) -> list[T]:
    """Up to `most` of the items, from all over the list."""
    return items[:: math.ceil(len(items) / most) or 1]


def size_of(item: Item) -> tuple[int, int]:
    header = header_of(item)
    return (0, 0) if header is None else header.size


def header_of(item: Item) -> Header | None:
    """None for an unreadable image, whose fault is named when it is decoded."""
    try:
        return item.header()._replace(grid=None)
    except FileError:
        return None


@dataclass(frozen=True, slots=True, eq=False)
class Block(Item):
    name: str
    whole: Item
    window: Window

    @property
    def file(self) -> str:
        return self.whole.file

    @property
    def label_file(self) -> str | None:
        return self.whole.label_file

    @property
    def paths(self) -> tuple[str, ...]:
        return self.whole.paths

    def header(self) -> Header:
        return Header((self.window.height, self.window.width), photo=False)

    def read(self, layout: Layout) -> Pair:
        return self.whole.read_window(layout, self.window)


def cut(item: Item, size: tuple[int, int], block: int) -> list[Item]:
    """Equal blocks no longer than `block`, or the item itself if it is at most twice that long."""
    if max(size) <= 2 * block or math.prod(size) > MAX_RASTER_PIXELS:
        return [item]
    edges = [
        np.linspace(0, side, math.ceil(side / block) + 1).astype(int).tolist() for side in size
    ]
    return [
        Block(f"{item.name}@{top}_{left}", item, Window(top, left, bottom - top, right - left))
        for top, bottom in itertools.pairwise(edges[0])
        for left, right in itertools.pairwise(edges[1])
    ]


def whole_of(item: Item) -> Item:
    return item.whole if isinstance(item, Block) else item
