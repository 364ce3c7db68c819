"""Winograd's F(4, 3): a 3×3 convolution in a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). A 6×6 patch and the
kernel are each taken to 36 points; there the convolution is one matrix product for each point,
and the results give a 4×4 tile.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxseg.ops.cpu.gathering import add, materialize
from jaxseg.ops.cpu.threads import stacked_product
from jaxseg.ops.windows import Images, Kernel, Window

TILE, PATCH = 4, 6
POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""With infinity, where polynomials are evaluated. These round less than the paper's integers."""

Points = Float[Array, "36 tiles channels"]


def _evaluation(terms: int) -> Float[np.ndarray, "6 terms"]:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


FROM_TILE, FROM_KERNEL = _evaluation(TILE), _evaluation(3)
FROM_PATCH = np.linalg.inv(_evaluation(PATCH)).T.round(12)


def conv(window: Window, x: Images, kernel: Kernel) -> Images:
    phases = _to_phases(x, window.dilation)
    points = stacked_product(_patch_points(phases), _kernel_points(kernel, FROM_KERNEL))
    return _from_phases(_to_image(points, phases.shape), x.shape, window.dilation)


def conv_backward(window: Window, x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    """Both gradients are convolutions of `dy`, so they share its transform."""
    phases, flipped = _to_phases(x, window.dilation), FROM_KERNEL[:, ::-1]
    patches = _patch_points(_to_phases(dy, window.dilation))
    dx = stacked_product(patches, _kernel_points(kernel, flipped), "pto,pco->ptc")
    dpoints = jnp.einsum("ptc,pto->pco", _tile_points(phases), patches)
    dkernel = jnp.tensordot(np.kron(flipped, flipped).T.astype(x.dtype), dpoints, 1)
    dx = _from_phases(_to_image(dx, phases.shape), x.shape, window.dilation)
    return dx, dkernel.reshape(kernel.shape)


def _to_phases(x: Images, dilation: int) -> Images:
    """Pads to whole tiles. A dilated kernel is a plain one on each phase of the image."""
    batch, height, width, channels = x.shape
    step = TILE * dilation
    x = jnp.pad(x, ((0, 0), (0, -height % step), (0, -width % step), (0, 0)))
    x = x.reshape(batch, x.shape[1] // dilation, dilation, -1, dilation, channels)
    return x.transpose(0, 2, 4, 1, 3, 5).reshape(-1, x.shape[1], x.shape[3], channels)


def _from_phases(x: Images, shape: tuple[int, ...], dilation: int) -> Images:
    _, height, width, channels = x.shape
    x = x.reshape(-1, dilation, dilation, height, width, channels).transpose(0, 3, 1, 4, 2, 5)
    return x.reshape(len(x), height * dilation, -1, channels)[:, : shape[1], : shape[2]]


def _mix(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """A product with a small sparse matrix, written out so that it is one fused loop."""
    rows = [add(float(m) * part for m, part in zip(row, parts, strict=True) if m) for row in matrix]
    return jnp.stack(rows, axis)


def _to_points(matrix: np.ndarray, x: Images) -> Points:
    taps = matrix.shape[1]
    for axis, stacked in ((1, 0), (3, 1)):
        last = x.shape[axis] - taps + 1
        parts = [lax.slice_in_dim(x, i, i + last, TILE, axis) for i in range(taps)]
        x = _mix(matrix, parts, stacked)
    return x.reshape(PATCH**2, -1, x.shape[-1])


def _patch_points(x: Images) -> Points:
    return _to_points(FROM_PATCH, jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))


def _tile_points(x: Images) -> Points:
    return _to_points(FROM_TILE, x)


def _kernel_points(kernel: Kernel, matrix: np.ndarray) -> Float[Array, "36 inputs outputs"]:
    taps = kernel.reshape(9, *kernel.shape[2:])
    return jnp.tensordot(np.kron(matrix, matrix).astype(kernel.dtype), taps, 1)


def _to_image(points: Points, shape: tuple[int, ...]) -> Images:
    batch, height, width, _ = shape
    y = points.reshape(PATCH, PATCH, batch, height // TILE, width // TILE, -1)
    for axis in (3, 4):
        y = _mix(FROM_TILE.T, list(jnp.unstack(y)), axis)
    return materialize(y).reshape(batch, height, width, -1)
