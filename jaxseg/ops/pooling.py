"""Maximum and average pools."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxseg.ops.backend import Form, lower
from jaxseg.ops.convolution import SMALL, conv
from jaxseg.ops.cpu import depthwise
from jaxseg.ops.windows import Images, Padding, Window, make_window

MAX_POOL = Form(depthwise.max_pool, depthwise.max_pool_backward)


def max_pool(
    x: Images, window: int = 3, *, stride: int = 2, padding: Padding | None = None
) -> Images:
    """PyTorch's `max_pool2d`; the padding is symmetric by default."""
    form = MAX_POOL if x.size >= SMALL and window <= 3 else None
    return lower(_max_pool, form, make_window((window, window), stride, 1, padding), x)


def avg_pool(
    x: Images, window: int = 3, *, stride: int = 1, padding: Padding | None = None
) -> Images:
    """PyTorch's `avg_pool2d`, in which the padding counts as zeros."""
    kernel = jnp.full((window, window, 1, x.shape[3]), 1 / window**2, jnp.float32)
    return conv(x, kernel, stride=stride, groups=x.shape[3], padding=padding)


def _max_pool(window: Window, x: Images) -> Images:
    strides, padding = (1, window.stride, window.stride, 1), ((0, 0), *window.padding, (0, 0))
    return lax.reduce_window(x, -np.inf, lax.max, (1, *window.size, 1), strides, padding)
