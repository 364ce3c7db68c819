"""The geometry that convolutions and pools share."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]
Padding = tuple[tuple[int, int], tuple[int, int]]
LAYOUT = ("NHWC", "HWIO", "NHWC")


class Window(NamedTuple):
    """How a window slides over an image."""

    size: tuple[int, int]
    stride: int
    dilation: int
    padding: Padding

    def positions(self, length: int, axis: int) -> int:
        """How often it fits into `length` rows (axis 0) or columns (axis 1)."""
        reach = self.dilation * (self.size[axis] - 1) + 1
        return (length + sum(self.padding[axis]) - reach) // self.stride + 1


def make_window(
    size: tuple[int, ...], stride: int = 1, dilation: int = 1, padding: Padding | None = None
) -> Window:
    """The default padding is equal on both sides, as in PyTorch and unlike XLA's "SAME"."""
    rows, columns = size[:2]
    if padding is None:
        top, left = dilation * (rows - 1) // 2, dilation * (columns - 1) // 2
        padding = (top, top), (left, left)
    (top, bottom), (left, right) = padding
    return Window((rows, columns), stride, dilation, ((top, bottom), (left, right)))


def shift_rows(x: Images, offset: int) -> Images:
    """Row i of the result is row i + offset, or zeros if there is no such row."""
    sources = (jnp.arange(x.shape[1]) + offset)[None, :, None, None]
    # Split over devices, a roll is an exchange between pairs, where padding would gather.
    return jnp.where((sources >= 0) & (sources < x.shape[1]), jnp.roll(x, -offset, 1), 0)
