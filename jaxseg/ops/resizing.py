"""Resizing as PyTorch's `interpolate` does it."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxseg.ops.backend import row_shards
from jaxseg.ops.windows import Images, shift_rows

Method = Literal["nearest", "bilinear", "bicubic"]


def resize(
    x: Images, size: tuple[int, int], *, method: Method = "bilinear", align_corners: bool = False
) -> Images:
    """Resizes to (height, width) with no antialiasing. `nearest` also takes integers."""
    for axis, new in ((2, size[1]), (1, size[0])):
        old = x.shape[axis]
        if old == new:
            continue
        if method == "nearest" and new % old == 0:
            x = jnp.repeat(x, new // old, axis)
        elif method == "nearest":
            x = jnp.take(x, nearest_indices(old, new), axis, mode="clip")
        elif axis == 1 and new % old == 0 and row_shards(x) > 1:
            x = _enlarge_split_rows(x, _matrix(old, new, method, align_corners))
        else:
            matrix = jnp.asarray(_matrix(old, new, method, align_corners), x.dtype)
            formula = "nhwc,Hh->nHwc" if axis == 1 else "nhwc,Ww->nhWc"
            x = jnp.einsum(formula, x, matrix, precision="highest")
    return x


def _enlarge_split_rows(x: Images, matrix: Float[np.ndarray, "new old"]) -> Images:
    """The matrix by its diagonals, so that a device needs only its neighbours' nearest rows."""
    batch, old, width, channels = x.shape
    phases = matrix.reshape(old, -1, old)
    rows, _, sources = np.nonzero(phases)
    total = jnp.zeros((), x.dtype)
    for offset in np.unique(sources - rows).tolist():
        weights = phases[np.arange(old), :, (np.arange(old) + offset).clip(0, old - 1)]
        total += shift_rows(x, offset)[:, :, None] * weights[None, :, :, None, None].astype(x.dtype)
    return total.reshape(batch, -1, width, channels)


def nearest_indices(old: int, new: int) -> Int[np.ndarray, " new"]:
    # In float32, to round as PyTorch does.
    return (np.arange(new, dtype=np.float32) * np.float32(old / new)).astype(np.int32)


def _matrix(
    old: int, new: int, method: Method, align_corners: bool
) -> Float[np.ndarray, "new old"]:
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    at = (np.linspace(0, old - 1, new) if align_corners else centres)[:, None]
    taps = np.floor(at).astype(int) + (np.arange(2) if method == "bilinear" else np.arange(-1, 3))
    d = abs(at - taps)
    cubic = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    weights = 1 - d if method == "bilinear" else cubic
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
