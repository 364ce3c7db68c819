"""Images and maps that may be too large for memory, and are handled a block at a time."""

import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from jaxseg.data.example import Example

Block = tuple[slice, slice]


class Sheet:
    """An array in a nameless temporary file, read and written as `sheet[rows, columns]`.

    Unlike a memory map, what has been written does not count as the process's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, folder: str | None = None) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._pixel_bytes = math.prod(shape[2:]) * self.dtype.itemsize
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, block: Block) -> np.ndarray:
        offsets, width = self._rows(block)
        values = np.empty((len(offsets), width, *self.shape[2:]), self.dtype)
        for row, offset in zip(values, offsets, strict=True):
            os.preadv(self._file.fileno(), [row.data], offset)
        return values

    def __setitem__(self, block: Block, values: Any) -> None:
        offsets, width = self._rows(block)
        values = np.broadcast_to(values, (len(offsets), width, *self.shape[2:]))
        for row, offset in zip(np.ascontiguousarray(values, self.dtype), offsets, strict=True):
            if os.pwrite(self._file.fileno(), row.data, offset) < row.nbytes:
                raise OSError("The disk is too full for the raster's temporary files.")

    def _rows(self, block: Block) -> tuple[range, int]:
        """Where each row of the block starts in the file, and the block's width."""
        rows, columns = range(self.shape[0])[block[0]], range(self.shape[1])[block[1]]
        row_bytes, left = self.shape[1] * self._pixel_bytes, columns.start * self._pixel_bytes
        return range(rows.start * row_bytes + left, rows.stop * row_bytes, row_bytes), len(columns)


Plane = np.ndarray | Sheet
Allocate = Callable[[tuple[int, ...], DTypeLike], Plane]


@dataclass(frozen=True)
class Scene:
    """An image that is read in blocks."""

    size: tuple[int, int]
    read: Callable[[Block], Example]
    is_map: bool = False
    """Whether it keeps the scale of the training images, rather than take their size."""

    @classmethod
    def of(cls, example: Example, is_map: bool = False) -> Self:
        def read(block: Block) -> Example:
            valid = None if example.valid is None else example.valid[block]
            return Example(example.name, example.image[block], valid=valid)

        return cls(example.image.shape[:2], read, is_map)


def whole(shape: tuple[int, ...]) -> Block:
    return slice(0, shape[0]), slice(0, shape[1])


def blocks(shape: tuple[int, ...], side: int) -> Iterator[Block]:
    """Row by row. Those at the far edges are smaller."""
    rows, columns = (
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length in shape[:2]
    )
    return itertools.product(rows, columns)


def shifted(part: slice, origin: int) -> slice:
    """The same pixels, counted from `origin`."""
    return slice(part.start - origin, part.stop - origin)


def size_of(block: Block) -> tuple[int, int]:
    return block[0].stop - block[0].start, block[1].stop - block[1].start


def moved(block: Block, down: int, right: int) -> Block:
    return shifted(block[0], -down), shifted(block[1], -right)


def scaled(block: Block, size: tuple[int, int], new_size: tuple[int, int]) -> Block:
    """The same part of the image at another size, to the nearest pixel, and never empty."""

    def along(part: slice, old: int, new: int) -> slice:
        start = min(round(part.start * new / old), new - 1)
        return slice(start, max(round(part.stop * new / old), start + 1))

    rows, columns = map(along, block, size, new_size)
    return rows, columns


def assemble(read: Callable[[Block], np.ndarray], size: tuple[int, int], side: int) -> np.ndarray:
    """An array of this size, from its blocks."""
    planes: dict[str, Any] = {}
    for block in blocks(size, side):
        store(planes, {"whole": read(block)}, block, size, np.empty)
    return planes["whole"]


def store(
    planes: dict[str, Plane],
    maps: dict[str, np.ndarray],
    block: Block,
    size: tuple[int, int],
    allocate: Allocate,
) -> None:
    """Puts a block of each map in its plane, which is made on first use."""
    for name, values in maps.items():
        if name not in planes:
            planes[name] = allocate((*size, *values.shape[2:]), values.dtype)
        planes[name][block] = values
