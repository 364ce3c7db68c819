"""Moving pixels between an image and the taps of its windows, by tables of indices.

Gathers with a mask need no padded copy, and treat every stride, dilation and size alike.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxseg.ops.windows import Images, Window

Taps = Float[Array, "batch height width rows columns channels"]


class Links(NamedTuple):
    """Along one axis, which of `length` pixels each tap of each window touches; -1 is none."""

    pixels: Int[np.ndarray, "windows taps repeats"]
    length: int

    def by_pixel(self) -> list[tuple[Int[np.ndarray, " length"], Int[np.ndarray, " length"]]]:
        """The inverse: each pixel's first (window, tap), then its second, and so on."""
        windows, taps, _ = touching = np.nonzero(self.pixels >= 0)
        inverse = group(self.pixels[touching], self.length).T
        windows, taps = np.append(windows, -1), np.append(taps, 0)
        return [(windows[link], taps[link]) for link in inverse]

    def reversed(self) -> "Links":
        """For each pixel and tap, the one window that joins them."""
        windows, taps, _ = touching = np.nonzero(self.pixels >= 0)
        inverse = np.full((self.length, self.pixels.shape[1], 1), -1)
        inverse[self.pixels[touching], taps, 0] = windows
        return Links(inverse, len(self.pixels))


def group(keys: Int[np.ndarray, " n"], count: int) -> Int[np.ndarray, "count most"]:
    """For each key below `count`, the places where it occurs, filled up with -1."""
    order = np.argsort(keys, kind="stable")
    ranks = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    places = np.full((count, ranks.max(initial=0) + 1), -1)
    places[keys[order], ranks] = order
    return places


def window_links(window: Window, shape: tuple[int, ...]) -> tuple[Links, Links]:
    """The rows and the columns that a sliding window reads in images of this shape."""

    def along(axis: int) -> Links:
        length = shape[axis + 1]
        starts = np.arange(window.positions(length, axis)) * window.stride - window.padding[axis][0]
        pixels = starts[:, None] + np.arange(window.size[axis]) * window.dilation
        return Links(np.where((pixels >= 0) & (pixels < length), pixels, -1)[..., None], length)

    return along(0), along(1)


def materialize(x: Array) -> Array:
    """`x`, computed once into memory in this shape.

    XLA would otherwise repeat the work for each reader, or fuse it with a reshape that puts a
    division in the inner loop. It drops `optimization_barrier` before fusing, but cannot fuse a
    scatter, and this one adds zero in place.
    """
    return x.at[(np.zeros(2, np.int32),) * x.ndim].add(0, mode="promise_in_bounds")


def pick(x: Images, rows: np.ndarray, columns: np.ndarray) -> Array:
    """`x[:, rows, columns]`, with zeros where either is negative."""
    return _pick(x, rows * x.shape[2], columns)


@jax.jit
def _pick(x: Array, row_offsets: Array, column_offsets: Array) -> Array:
    pixels = x.reshape(len(x), -1, x.shape[-1])
    picked = jnp.take(pixels, (row_offsets + column_offsets).astype(jnp.int32), 1, mode="clip")
    inside = (row_offsets >= 0).astype(x.dtype) * (column_offsets >= 0).astype(x.dtype)
    return picked * inside[None, ..., None]  # Faster than a select.


def each_tap(x: Images, rows: Links, columns: Links) -> Iterator[tuple[int, int, Images]]:
    """The row and column of each tap that ever meets the image, and what it sees there."""
    for i, j in np.ndindex(rows.pixels.shape[1], columns.pixels.shape[1]):
        row, column = rows.pixels[:, None, i, 0], columns.pixels[None, :, j, 0]
        if row.max() >= 0 and column.max() >= 0:
            yield i, j, pick(x, row, column)


def spread(x: Images, rows: Links, columns: Links) -> Taps:
    """What each tap of each window sees, summed if it touches several pixels."""
    pairs = itertools.product(np.moveaxis(rows.pixels, 2, 0), np.moveaxis(columns.pixels, 2, 0))
    return add(pick(x, row[:, None, :, None], column[None, :, None, :]) for row, column in pairs)


def collect(taps: Taps, rows: Links, columns: Links) -> Images:
    """The transpose of `spread`: each pixel sums the taps that touch it."""
    _, _, width, tall, wide, _ = taps.shape
    row_offsets = [((y * width * tall + i) * wide)[:, None] for y, i in rows.by_pixel()]
    column_offsets = [(x * tall * wide + j)[None] for x, j in columns.by_pixel()]
    return add(_pick(taps, *pair) for pair in itertools.product(row_offsets, column_offsets))


def add(terms: Iterator[Array]) -> Array:
    return sum(terms, next(terms))
