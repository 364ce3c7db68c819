"""Filters on maps. Past an edge, each repeats the edge's pixels."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxseg.anomaly.logits import Score

_BOUNDARY_WIDTH = 4
_GAUSSIAN = np.exp(-(np.arange(-3, 4) ** 2) / 2)
_DILATION = 6

Maps = Shaped[Array, "batch height width *channels"]


def shifts(x: Maps, axis: int, radius: int = 1, step: int = 1) -> list[Maps]:
    """The map as seen from each of the `2 * radius + 1` neighbours along an axis."""
    widths = [(radius * step,) * 2 if each == axis else (0, 0) for each in range(x.ndim)]
    padded, before = jnp.pad(x, widths, "edge"), (slice(None),) * axis
    starts = range(0, 2 * radius * step + 1, step)
    return [padded[*before, start : start + x.shape[axis]] for start in starts]


def separable(
    x: Float[Array, "batch height width *channels"], weights: np.ndarray, step: int = 1
) -> Float[Array, "batch height width *channels"]:
    """A weighted mean along the rows, then along the columns."""
    for axis in (1, 2):
        taps = zip(weights / weights.sum(), shifts(x, axis, len(weights) // 2, step), strict=True)
        x = functools.reduce(jnp.add, (float(weight) * shifted for weight, shifted in taps))
    return x


def local_mean(x: Maps) -> Maps:
    """Over 3 x 3 pixels."""
    return separable(x, np.ones(3))


def suppress_boundaries(score: Score, classes: Int[Array, "batch height width"]) -> Score:
    """Refills a band around class boundaries from outside in, as Jung et al. (2021) do."""
    square = [it for row in shifts(classes, 1) for it in shifts(row, 2)]
    highest = functools.reduce(jnp.maximum, shifts(classes, 1) + shifts(classes, 2))
    boundary = highest != functools.reduce(jnp.minimum, square)
    bands = itertools.accumulate(range(1, _BOUNDARY_WIDTH), _widened, initial=boundary)
    for band in reversed(list(bands)):
        outside = 1 - band.astype(score.dtype)
        total, count = local_mean(score * outside), local_mean(outside)
        score = jnp.where(band & (count > 0), total / count, score)
    return score


def dilated_smoothing(score: Score) -> Score:
    return separable(score, _GAUSSIAN, _DILATION)


def _widened(band: Bool[Array, "batch height width"], _: int) -> Bool[Array, "batch height width"]:
    return functools.reduce(jnp.logical_or, shifts(band, 1) + shifts(band, 2))
