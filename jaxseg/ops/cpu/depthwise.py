"""Depthwise convolution and the maximum pool, as fused loops over shifted pixels."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxseg.ops.cpu.gathering import Links, add, each_tap, materialize, pick, window_links
from jaxseg.ops.windows import Images, Kernel, Window

BAND = 8
"""Rows that the kernel's gradient sums in one loop, so that little is left to write out."""


def depthwise(window: Window, x: Images, kernel: Kernel) -> Images:
    return _weighted_taps(materialize(x), kernel, *window_links(window, x.shape))


def depthwise_backward(
    window: Window, x: Images, kernel: Kernel, dy: Images
) -> tuple[Images, Kernel]:
    rows, columns = window_links(window, x.shape)
    x, dy = materialize(x), materialize(dy)
    dx = _weighted_taps(dy, kernel, rows.reversed(), columns.reversed())
    batch, height, width, channels = dy.shape
    band = min(BAND, height)
    dy = jnp.pad(dy, ((0, 0), (0, -height % band), (0, 0), (0, 0)))
    dy = dy.reshape(batch, -1, band, width, 1, 1, channels)
    seen = np.pad(rows.pixels, ((0, -height % band), (0, 0), (0, 0)))
    partial_sums = add(
        pick(x, seen[row::band, None], columns.pixels[None, :, None, :, 0]) * dy[:, :, row]
        for row in range(band)
    )
    return dx, materialize(partial_sums).sum((0, 1, 2))[:, :, None]


def _weighted_taps(x: Images, kernel: Kernel, rows: Links, columns: Links) -> Images:
    taps = each_tap(x, rows, columns)
    return materialize(add(seen * kernel[None, None, i, j] for i, j, seen in taps))


def max_pool(window: Window, x: Images) -> Images:
    return materialize(functools.reduce(jnp.maximum, _pool_taps(window, x)))


def max_pool_backward(window: Window, x: Images, dy: Images) -> tuple[Images]:
    """Of equal values, the first gets the gradient, as in PyTorch."""
    taps = _pool_taps(window, x)
    best, winner = taps[0], jnp.zeros_like(dy)
    for index, seen in enumerate(taps[1:], 1):
        best, winner = jnp.maximum(best, seen), jnp.where(seen > best, index, winner)
    winner, dy = materialize(winner), materialize(dy)
    rows, columns = window_links(window, x.shape)
    shares = []
    for (row, i), (column, j) in itertools.product(rows.by_pixel(), columns.by_pixel()):
        at = row[:, None], column[None]
        tap = jnp.add(i[None, :, None, None] * window.size[1], j[None, None, :, None])
        shares.append(pick(dy, *at) * (pick(winner, *at) == tap.astype(x.dtype)).astype(x.dtype))
    return (materialize(add(iter(shares))),)


def _pool_taps(window: Window, x: Images) -> list[Images]:
    # Slices, because XLA would write out gathers that both passes share.
    last = [(window.positions(x.shape[axis + 1], axis) - 1) * window.stride + 1 for axis in (0, 1)]
    x = materialize(jnp.pad(x, ((0, 0), *window.padding, (0, 0)), constant_values=-np.inf))
    rows = [lax.slice_in_dim(x, i, i + last[0], window.stride, 1) for i in range(window.size[0])]
    columns = range(window.size[1])
    return [
        lax.slice_in_dim(row, j, j + last[1], window.stride, 2) for row in rows for j in columns
    ]
