"""Same-size convolutions in many narrow groups, as fused loops with one group in each lane.

A matrix product would spend most of its time on the zeros between such groups.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxseg.ops.cpu.gathering import add, materialize
from jaxseg.ops.windows import Images, Kernel, Window

WIDEST_GROUP = 8
FEWEST_GROUPS = 16
BAND = 16
"""Rows that the kernel's gradient sums in one loop, so that little is left to write out."""

Lanes = Float[Array, "batch height width members groups"]
LaneKernel = Float[Array, "rows columns inputs outputs groups"]


def conv(window: Window, x: Images, kernel: Kernel) -> Images:
    members = kernel.shape[2]
    return _conv(window, _padded(window, _to_lanes(x, members)), _to_lanes(kernel, members))


def conv_backward(window: Window, x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    members, height = kernel.shape[2], x.shape[1]
    band = min(BAND, height)
    spare_rows = -height % band
    dy = _padded(window, _to_lanes(dy, members), spare_rows)
    dx = _conv(window, dy, _to_lanes(kernel, members)[::-1, ::-1].swapaxes(2, 3))
    x = materialize(jnp.pad(_to_lanes(x, members), ((0, 0), (0, spare_rows), *[(0, 0)] * 3)))

    def of_tap(i: int, j: int) -> Array:
        seen = _tap(window, dy, i, j)
        rows = (x[:, row::band, :, :, None] * seen[:, row::band, :, None] for row in range(band))
        return materialize(add(rows)).sum((0, 1, 2))

    taps = jnp.stack([of_tap(i, j) for i, j in np.ndindex(window.size)][::-1])
    return dx[:, :height], taps.swapaxes(2, 3).reshape(kernel.shape)


def _conv(window: Window, x: Lanes, kernel: LaneKernel) -> Images:
    kernel = materialize(kernel)
    y = add(
        _tap(window, x, i, j)[:, :, :, member, None] * kernel[None, None, None, i, j, member]
        for i, j, member in np.ndindex(kernel.shape[:3])
    )
    return materialize(materialize(y).swapaxes(3, 4)).reshape(*y.shape[:3], -1)


def _tap(window: Window, padded: Lanes, i: int, j: int) -> Lanes:
    height, width = (padded.shape[axis + 1] - sum(window.padding[axis]) for axis in (0, 1))
    top, left = i * window.dilation, j * window.dilation
    return padded[:, top : top + height, left : left + width]


def _to_lanes(x: Array, members: int) -> Array:
    return x.reshape(*x.shape[:3], -1, members).swapaxes(3, 4)


def _padded(window: Window, x: Lanes, spare_rows: int = 0) -> Lanes:
    (top, bottom), columns = window.padding
    return materialize(jnp.pad(x, ((0, 0), (top, bottom + spare_rows), columns, (0, 0), (0, 0))))
