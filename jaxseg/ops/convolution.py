"""Convolutions: their plain forms, and which form a CPU takes in their place."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxseg.ops.backend import Form, lower, on_several_devices, row_shards, suits_cpu_forms
from jaxseg.ops.cpu import depthwise, narrow, products, thin, winograd
from jaxseg.ops.cpu.gathering import Links, group, materialize, window_links
from jaxseg.ops.cpu.threads import on_all_cores
from jaxseg.ops.groups import merge_groups
from jaxseg.ops.resizing import nearest_indices, resize
from jaxseg.ops.windows import LAYOUT, Images, Kernel, Padding, Window, make_window, shift_rows

SMALL = 2**14
"""With fewer values than this, a fast form takes longer to compile than it will save."""
SMALL_PRODUCT = 2**26
"""The same for the multiplications of a dense convolution."""
MATRIX_UNIT = 128
"""The channels that a TPU multiplies at once."""
FEW_PIXELS = 512
"""Up to here, writing out every window beats XLA's convolution, by far on maps below 3×3."""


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
    if x.shape[3] != groups * kernel.shape[2]:
        raise ValueError(f"{groups} group(s) of kernel {kernel.shape} do not fit images {x.shape}")
    window = make_window(kernel.shape, stride, dilation, padding)
    if row_shards(x) > 1 and dilation > 1 and stride == 1 and padding is None:
        return _conv_by_rows(window, x, kernel.astype(x.dtype))
    return lower(_conv, _cpu_form(window, x, kernel), window, x, kernel.astype(x.dtype))


def conv_transpose(x: Images, kernel: Kernel, *, stride: int = 2) -> Images:
    """PyTorch's `conv_transpose2d`, padded so that the result is `stride` times the size.

    That is `padding=(k - stride + 1) // 2` with the `output_padding` that remains. `kernel` is
    PyTorch's weight with its axes in the order (2, 3, 0, 1), not flipped.
    """
    top, left = (max(size - stride + 1, 0) // 2 for size in kernel.shape[:2])
    padding = (top, kernel.shape[0] - 1 - top), (left, kernel.shape[1] - 1 - left)
    window = make_window(kernel.shape, stride, 1, padding)
    return lower(_conv_transpose, TRANSPOSED, window, x, kernel.astype(x.dtype))


def upsample_conv(x: Images, skip: Images | None, kernel: Kernel) -> Images:
    """Enlarges `x` to the skip's size (or twice its own), appends the skip, and convolves."""
    _, height, width, channels = x.shape
    size = (2 * height, 2 * width) if skip is None else (skip.shape[1], skip.shape[2])
    kernel = kernel.astype(x.dtype)
    skips = [] if skip is None else [skip.astype(x.dtype)]
    large = len(x) * size[0] * size[1] * kernel.size >= SMALL_PRODUCT
    if not (large and height < size[0] <= 2 * height and suits_cpu_forms(x)):
        return conv(jnp.concatenate([resize(x, size, method="nearest"), *skips], -1), kernel)
    upper, *rest = jnp.split(kernel, [channels] * len(skips), 2)
    y = lower(_enlarged_conv, ENLARGED, size, x, upper)
    return y + conv(skips[0], rest[0]) if skips else y


def _conv(window: Window, x: Images, kernel: Kernel) -> Images:
    if 1 < kernel.shape[2] < x.shape[3] and on_several_devices(x):
        # XLA cannot partition groups of several channels, and would gather the whole batch.
        blocks = merge_groups(kernel, x.shape[3], MATRIX_UNIT)
        parts = zip(jnp.split(x, len(blocks), 3), jnp.unstack(blocks), strict=True)
        return jnp.concatenate([_conv(window, *part) for part in parts], 3)
    strides, dilations = (window.stride,) * 2, (window.dilation,) * 2
    groups = x.shape[3] // kernel.shape[2]
    return lax.conv_general_dilated(
        x, kernel, strides, window.padding, None, dilations, LAYOUT, groups
    )


def _conv_on_all_cores(window: Window, x: Images, kernel: Kernel) -> Images:
    return materialize(on_all_cores(_conv(window, x, kernel), x))


def _conv_by_rows(window: Window, x: Images, kernel: Kernel) -> Images:
    """XLA gathers a split image whole when a dilated window reaches past a device's neighbours."""
    one_row = make_window(kernel[:1].shape, 1, window.dilation)
    offsets = (row * window.dilation - window.padding[0][0] for row in range(len(kernel)))
    parts = [
        _conv(one_row, shift_rows(x, offset), kernel[row : row + 1])
        for row, offset in enumerate(offsets)
        if abs(offset) < x.shape[1]
    ]
    return sum(parts[1:], parts[0])


def _conv_transpose(window: Window, x: Images, kernel: Kernel) -> Images:
    padding = [(after, before + window.stride - 1) for before, after in window.padding]
    return lax.conv_general_dilated(
        x, kernel[::-1, ::-1], (1, 1), padding, (window.stride,) * 2, None, LAYOUT
    )


def _enlarged_conv(size: tuple[int, int], x: Images, kernel: Kernel) -> Images:
    return _conv(make_window(kernel.shape), resize(x, size, method="nearest"), kernel)


def _cpu_form(window: Window, x: Images, kernel: Kernel) -> Form | None:
    channels, (inputs, outputs) = x.shape[3], kernel.shape[2:]
    if inputs == 1 and channels == outputs > 1:
        return DEPTHWISE if x.size >= SMALL else None
    if inputs < channels:
        is_narrow = inputs <= narrow.WIDEST_GROUP and channels >= narrow.FEWEST_GROUPS * inputs
        keeps_shape = channels == outputs and window == make_window((3, 3), 1, window.dilation)
        return NARROW if is_narrow and keeps_shape and x.size >= SMALL else GROUPED
    if window.size == (1, 1) and window.padding == ((0, 0), (0, 0)):
        return POINTWISE
    return _dense_form(window, x, kernel)


def _dense_form(window: Window, x: Images, kernel: Kernel) -> Form | None:
    (batch, height, width, inputs), outputs = x.shape, kernel.shape[3]
    pixels = batch * window.positions(height, 0) * window.positions(width, 1)
    large = pixels * kernel.size >= SMALL_PRODUCT
    if large and window == make_window((3, 3)) and inputs <= thin.LANES and outputs < thin.LANES:
        return THIN
    if large and window == make_window((3, 3), 1, window.dilation):
        step = winograd.TILE * window.dilation
        fills_tiles = (height + -height % step) * (width + -width % step) <= 2 * height * width
        # Transforming the kernel pays only over enough pixels, and the pixels over enough channels.
        if fills_tiles and 32 <= min(inputs, outputs) <= pixels:
            return WINOGRAD
    if pixels <= FEW_PIXELS and kernel.size >= 8 * SMALL:
        return UNFOLDED
    taps_per_pixel = np.prod(window.size) / window.stride**2
    if large and taps_per_pixel * inputs <= 16 * outputs and outputs > 32:
        return DENSE
    return DIRECT if large else None


def _transposed_links(window: Window, x: Images, kernel: Kernel) -> tuple[Links, Links]:
    return window_links(window, tuple(window.stride * length for length in x.shape))


def _enlarged_links(size: tuple[int, int], x: Images, kernel: Kernel) -> tuple[Links, Links]:
    """Where each small pixel's product with each tap lands, so no copy is multiplied again."""

    def along(axis: int) -> Links:
        old, new, taps = x.shape[axis + 1], size[axis], kernel.shape[axis]
        copies = group(nearest_indices(old, new), old)[:, None]
        pixels = copies + taps // 2 - np.arange(taps)[:, None]
        return Links(np.where((copies >= 0) & (pixels >= 0) & (pixels < new), pixels, -1), new)

    return along(0), along(1)


def _scattering(links: Callable[..., tuple[Links, Links]]) -> Form:
    return Form(
        lambda setting, x, kernel: products.scatter(*links(setting, x, kernel), x, kernel),
        lambda setting, x, kernel, dy: products.scatter_backward(
            *links(setting, x, kernel), x, kernel, dy
        ),
    )


POINTWISE = Form(products.pointwise, products.pointwise_backward)
DIRECT = Form(_conv_on_all_cores)
DENSE = Form(_conv_on_all_cores, products.dense_backward)
UNFOLDED = Form(products.dense, products.dense_backward)
GROUPED = Form(products.grouped, products.grouped_backward)
NARROW = Form(narrow.conv, narrow.conv_backward)
DEPTHWISE = Form(depthwise.depthwise, depthwise.depthwise_backward)
THIN = Form(thin.conv, thin.conv_backward)
WINOGRAD = Form(winograd.conv, winograd.conv_backward)
TRANSPOSED, ENLARGED = _scattering(_transposed_links), _scattering(_enlarged_links)
