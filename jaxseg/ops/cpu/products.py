"""Convolutions as one matrix product with the taps of all windows."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxseg.ops.cpu.gathering import Links, collect, materialize, spread, window_links
from jaxseg.ops.cpu.threads import stacked_product
from jaxseg.ops.groups import merge_groups
from jaxseg.ops.windows import Images, Kernel, Window

BLOCK = 16
"""Narrower groups are merged to this width, which fills a vector register."""


def pointwise(window: Window, x: Images, kernel: Kernel) -> Images:
    x = _strided(window, x)
    return (_matrix(x) @ kernel[0, 0]).reshape(*x.shape[:3], -1)


def pointwise_backward(
    window: Window, x: Images, kernel: Kernel, dy: Images
) -> tuple[Images, Kernel]:
    dx = (_matrix(dy) @ kernel[0, 0].T).reshape(*dy.shape[:3], 1, 1, -1)
    dx = collect(dx, *window_links(window, x.shape)) if window.stride > 1 else dx.reshape(x.shape)
    return dx, _over_pixels(_strided(window, x), dy).reshape(kernel.shape)


def dense(window: Window, x: Images, kernel: Kernel) -> Images:
    taps = materialize(spread(materialize(x), *window_links(window, x.shape)))
    return (_matrix(taps) @ _matrix(kernel)).reshape(*taps.shape[:3], -1)


def dense_backward(window: Window, x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    links = window_links(window, x.shape)
    taps = materialize(spread(materialize(x), *links))
    dtaps = (_matrix(dy) @ _matrix(kernel).T).reshape(taps.shape)
    return collect(dtaps, *links), (_matrix(taps).T @ _matrix(dy)).reshape(kernel.shape)


def scatter(rows: Links, columns: Links, x: Images, kernel: Kernel) -> Images:
    """Each pixel of `x` adds its product with each tap to the pixels that the links name."""
    taps = (_matrix(x) @ _by_input(kernel)).reshape(*x.shape[:3], *kernel.shape[:2], -1)
    return materialize(collect(taps, rows, columns))


def scatter_backward(
    rows: Links, columns: Links, x: Images, kernel: Kernel, dy: Images
) -> tuple[Images, Kernel]:
    taps = _matrix(materialize(spread(materialize(dy), rows, columns)))
    dkernel = (_matrix(x).T @ taps).reshape(x.shape[3], *kernel.shape[:2], -1)
    return (taps @ _by_input(kernel).T).reshape(x.shape), materialize(jnp.moveaxis(dkernel, 0, 2))


def grouped(window: Window, x: Images, kernel: Kernel) -> Images:
    blocks = _to_blocks(kernel, x.shape[3])
    taps = _group_taps(window, x, len(blocks))
    y = stacked_product(jax.vmap(_matrix)(taps), blocks).reshape(*taps.shape[:4], -1)
    return materialize(jnp.moveaxis(y, 0, 3)).reshape(*y.shape[1:4], -1)


def grouped_backward(
    window: Window, x: Images, kernel: Kernel, dy: Images
) -> tuple[Images, Kernel]:
    blocks, to_kernel = jax.vjp(lambda kernel: _to_blocks(kernel, x.shape[3]), kernel)
    dy = jax.vmap(_matrix)(_by_group(dy, len(blocks)))
    taps, links = _group_taps(window, x, len(blocks)), window_links(window, x.shape)
    dtaps = stacked_product(dy, blocks, "gpo,gto->gpt").reshape(taps.shape)
    dx = materialize(jax.vmap(lambda taps: collect(taps, *links), out_axes=3)(dtaps))
    dblocks = jnp.einsum("gpo,gpt->got", dy, jax.vmap(_matrix)(taps))
    return dx.reshape(x.shape), to_kernel(lax.optimization_barrier(dblocks).swapaxes(1, 2))[0]


def _matrix(x: Array) -> Array:
    """One row for each pixel. Left to flatten a product's axes itself, XLA transposes them."""
    return x.reshape(math.prod(x.shape[:3]), -1)


def _over_pixels(x: Images, dy: Images) -> Array:
    if x.size <= dy.size:  # Transposing costs time, so the smaller one goes first.
        return _matrix(x).T @ _matrix(dy)
    return lax.optimization_barrier(_matrix(dy).T @ _matrix(x)).T


def _strided(window: Window, x: Images) -> Images:
    return lax.slice(x, (0, 0, 0, 0), x.shape, (1, window.stride, window.stride, 1))


def _by_input(kernel: Kernel) -> Array:
    return materialize(jnp.moveaxis(kernel, 2, 0)).reshape(kernel.shape[2], -1)


def _by_group(x: Images, groups: int) -> Array:
    return materialize(jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0))


def _group_taps(window: Window, x: Images, groups: int) -> Array:
    links = window_links(window, x.shape)
    return materialize(jax.vmap(lambda x: spread(x, *links))(_by_group(x, groups)))


def _to_blocks(kernel: Kernel, channels: int) -> Array:
    return jax.vmap(_matrix)(merge_groups(kernel, channels, BLOCK))
