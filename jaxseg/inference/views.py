"""Test-time augmentation: the views of an image that the model sees, and the way back.

Images lie in the top left corner of a canvas. A view flips the image within its corner, so the
padding stays on the same sides and each view is just what the flipped file would give.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Num

from jaxseg.errors import unknown
from jaxseg.inference.canvas import STRIDE

Maps = Num[Array, "batch height width channels"]
Sizes = Int[Array, "batch 2"] | None
"""The height and width that each image fills. None if all fill the canvas."""


class View(NamedTuple):
    flipped_axes: tuple[int, ...] = ()
    transposed: bool = False

    def show(self, images: Maps, sizes: Sizes) -> Maps:
        """Pads by reflection, which keeps the statistics that global pooling sees."""
        return self.turn(self._flip(images, sizes, (1, 2)))

    def undo(self, maps: Maps, sizes: Sizes) -> Maps:
        return self._flip(self.turn(maps), sizes, self.flipped_axes)

    def turn(self, maps: Maps) -> Maps:
        return maps.swapaxes(1, 2) if self.transposed else maps

    def _flip(self, maps: Maps, sizes: Sizes, axes: Sequence[int]) -> Maps:
        if sizes is None:
            return jnp.flip(maps, self.flipped_axes)
        for axis in axes:
            last = sizes[:, axis - 1, None] - 1
            at = jnp.arange(maps.shape[axis]) % (2 * last + 2)
            at = jnp.minimum(at, 2 * last + 1 - at)
            take = jax.vmap(lambda one, at, axis=axis: one.take(at, axis - 1, mode="clip"))
            maps = take(maps, last - at if axis in self.flipped_axes else at)
        return maps


def blank_margin(images: Maps, sizes: Sizes) -> Bool[Array, "batch height width 1"]:
    """Padding so thin that the bare model would add it too, as zeros."""
    if sizes is None:
        return jnp.zeros((1, 1, 1, 1), bool)
    rows, columns = (
        (jnp.arange(side) >= lengths[:, None]) & (side - lengths[:, None] < STRIDE)
        for side, lengths in zip(images.shape[1:3], sizes.T, strict=True)
    )
    return rows[:, :, None, None] | columns[:, None, :, None]


_FLIPS = (View(), View((2,)), View((1,)), View((1, 2)))
_MODES = {
    "none": _FLIPS[:1],
    "hflip": _FLIPS[:2],
    "flips": _FLIPS,
    "d4": _FLIPS + tuple(view._replace(transposed=True) for view in _FLIPS),
}


def views_of(mode: str) -> tuple[View, ...]:
    if mode not in _MODES:
        raise unknown("TTA mode", mode, _MODES)
    return _MODES[mode]
