"""Same-size convolutions with too few output channels to fill the vector registers.

A run of neighbouring pixels is computed as the channels of one, by a wider kernel at a stride.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxseg.ops.cpu.gathering import materialize, spread, window_links
from jaxseg.ops.cpu.threads import on_all_cores
from jaxseg.ops.windows import LAYOUT, Images, Kernel, Window, make_window

LANES = 32
LONGEST_RUN = 8
BAND = 16


def conv(window: Window, x: Images, kernel: Kernel) -> Images:
    outputs = kernel.shape[3]
    # Zeros up to a power of two cost less than a register that is partly filled.
    kernel = jnp.pad(kernel, (*[(0, 0)] * 3, (0, 2 ** (outputs - 1).bit_length() - outputs)))
    run = _run(x, kernel)
    wide = _widen(kernel, run)
    y = lax.conv_general_dilated(x, wide, (1, run), window.padding, None, None, LAYOUT)
    return materialize(on_all_cores(y, x)).reshape(*x.shape[:3], -1)[..., :outputs]


def conv_backward(window: Window, x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    """Both gradients are products with the taps of `dy`, written out a band of rows at a time."""
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    run, band = _run(x, flipped), math.gcd(x.shape[1], BAND)
    wide, to_flipped = jax.vjp(lambda kernel: _widen(kernel, run), flipped)
    matrix = wide.reshape(-1, wide.shape[3])
    margin = sum(window.padding[0])
    dy = materialize(jnp.pad(dy, ((0, 0), window.padding[0], (0, 0), (0, 0))))
    in_band = make_window(wide.shape, padding=((0, 0), window.padding[1]))
    rows, columns = window_links(in_band, (len(x), band + margin, *x.shape[2:]))
    columns = columns._replace(pixels=columns.pixels[::run])

    def add_band(index: Array, gradients: tuple[Images, Array]) -> tuple[Images, Array]:
        (dx, dmatrix), top = gradients, index * band
        seen = materialize(lax.dynamic_slice_in_dim(dy, top, band + margin, 1))
        taps = materialize(spread(seen, rows, columns)).reshape(-1, len(matrix))
        part = lax.dynamic_slice_in_dim(x, top, band, 1)
        dx = lax.dynamic_update_slice_in_dim(dx, (taps @ matrix).reshape(part.shape), top, 1)
        return dx, dmatrix + part.reshape(len(taps), -1).T @ taps

    start = jnp.zeros_like(x), jnp.zeros_like(matrix.T)
    dx, dmatrix = lax.fori_loop(0, x.shape[1] // band, add_band, start)
    return dx, to_flipped(dmatrix.T.reshape(wide.shape))[0][::-1, ::-1].swapaxes(2, 3)


def _run(x: Images, kernel: Kernel) -> int:
    wanted = 2 ** int(math.log2(max(LANES / kernel.shape[3], 1)))
    return math.gcd(x.shape[2], wanted, LONGEST_RUN)


def _widen(kernel: Kernel, run: int) -> Kernel:
    shifts = [((0, 0), (shift, run - 1 - shift), (0, 0), (0, 0)) for shift in range(run)]
    return jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], 3)
