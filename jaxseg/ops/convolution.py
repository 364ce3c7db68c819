"""Convolutions."""

import jax.numpy as jnp
from jax import lax

from jaxseg.ops.resizing import resize
from jaxseg.ops.windows import Images, Kernel, Padding, same_padding

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(
    x: Images,
    kernel: Kernel,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    padding: Padding | None = None,
) -> Images:
    """PyTorch's `conv2d`. `padding` is ((top, bottom), (left, right)), by default symmetric."""
    padding = padding or same_padding(*kernel.shape[:2], dilation)
    return lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride,) * 2, padding, None, (dilation,) * 2, LAYOUT, groups
    )


def conv_transpose(x: Images, kernel: Kernel, *, stride: int = 2) -> Images:
    """PyTorch's `conv_transpose2d`, padded so that the result is `stride` times the size.

    That is `padding=(k - stride + 1) // 2` with the `output_padding` that remains. `kernel` is
    PyTorch's weight with its axes in the order (2, 3, 0, 1), not flipped.
    """
    crops = [(k, max(k - stride + 1, 0) // 2) for k in kernel.shape[:2]]
    padding = [(k - 1 - crop, stride - 1 + crop) for k, crop in crops]
    flipped = kernel[::-1, ::-1].astype(x.dtype)
    return lax.conv_general_dilated(x, flipped, (1, 1), padding, (stride,) * 2, None, LAYOUT)


def upsample_conv(x: Images, skip: Images | None, kernel: Kernel) -> Images:
    """Enlarges `x` to the skip's size (or twice its own), appends the skip, and convolves."""
    if skip is None:
        return conv(resize(x, (2 * x.shape[1], 2 * x.shape[2]), method="nearest"), kernel)
    x = resize(x, (skip.shape[1], skip.shape[2]), method="nearest")
    return conv(jnp.concatenate([x, skip.astype(x.dtype)], -1), kernel)
