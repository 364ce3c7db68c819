"""The geometry that convolutions and pools share."""

from jaxtyping import Array, Float

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]
Padding = tuple[tuple[int, int], tuple[int, int]]


def same_padding(rows: int, columns: int, dilation: int = 1) -> Padding:
    """Equal on both sides at any stride, as in PyTorch and unlike XLA's "SAME"."""
    top, left = dilation * (rows - 1) // 2, dilation * (columns - 1) // 2
    return (top, top), (left, left)
