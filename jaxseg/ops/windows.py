"""The geometry that convolutions and pools share."""

from typing import NamedTuple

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
