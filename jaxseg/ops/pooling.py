"""Maximum and average pools."""

import numpy as np
from jax import lax

from jaxseg.ops.windows import Images, Padding, same_padding


def max_pool(
    x: Images, window: int = 3, *, stride: int = 2, padding: Padding | None = None
) -> Images:
    """PyTorch's `max_pool2d`; the padding is symmetric by default."""
    pads = ((0, 0), *(padding or same_padding(window, window)), (0, 0))
    return lax.reduce_window(
        x, -np.inf, lax.max, (1, window, window, 1), (1, stride, stride, 1), pads
    )


def avg_pool(
    x: Images, window: int = 3, *, stride: int = 1, padding: Padding | None = None
) -> Images:
    """PyTorch's `avg_pool2d`, in which the padding counts as zeros."""
    pads = ((0, 0), *(padding or same_padding(window, window)), (0, 0))
    total = lax.reduce_window(x, 0.0, lax.add, (1, window, window, 1), (1, stride, stride, 1), pads)
    return total / window**2
