"""Same-size convolutions with too few output channels to fill the vector registers.

A run of neighbouring pixels is computed as the channels of one, by a wider kernel at a stride.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxseg.ops.cpu.gathering import materialize, spread, window_links
from jaxseg.ops.windows import LAYOUT, Images, Kernel, Window

LANES = 32
LONGEST_RUN = 8


def conv(window: Window, x: Images, kernel: Kernel) -> Images:
    run = _run(x, kernel)
    y = lax.conv_general_dilated(
        x, _widen(kernel, run), (1, run), window.padding, None, None, LAYOUT
    )
    return y.reshape(*x.shape[:3], -1)


def conv_backward(window: Window, x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    run = _run(x, kernel)
    wide, to_kernel = jax.vjp(lambda kernel: _widen(kernel, run), kernel)
    rows, columns = window_links(window._replace(size=(len(wide), wide.shape[1])), x.shape)
    columns = columns._replace(pixels=columns.pixels[::run])
    taps = materialize(spread(materialize(x), rows, columns))
    runs = math.prod(taps.shape[:3])
    dwide = lax.optimization_barrier(dy.reshape(runs, -1).T @ taps.reshape(runs, -1))
    dx = conv(window, dy, kernel[::-1, ::-1].swapaxes(2, 3))
    return dx, to_kernel(dwide.T.reshape(wide.shape))[0]


def _run(x: Images, kernel: Kernel) -> int:
    wanted = 2 ** int(math.log2(max(LANES / kernel.shape[3], 1)))
    return math.gcd(x.shape[2], wanted, LONGEST_RUN)


def _widen(kernel: Kernel, run: int) -> Kernel:
    shifts = [((0, 0), (shift, run - 1 - shift), (0, 0), (0, 0)) for shift in range(run)]
    return jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], 3)
