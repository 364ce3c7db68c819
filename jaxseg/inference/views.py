"""Test-time augmentation: the views of an image that the model sees, and the way back."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Num

from jaxseg.errors import unknown

Maps = Num[Array, "batch height width channels"]


class View(NamedTuple):
    flipped_axes: tuple[int, ...] = ()
    transposed: bool = False

    def show(self, images: Maps) -> Maps:
        images = jnp.flip(images, self.flipped_axes)
        return images.swapaxes(1, 2) if self.transposed else images

    def undo(self, maps: Maps) -> Maps:
        return jnp.flip(maps.swapaxes(1, 2) if self.transposed else maps, self.flipped_axes)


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
