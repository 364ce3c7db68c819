"""From pixels to the points that k-means sees."""

from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float, Num

Space = Literal["rgb", "hsv", "hsi"]
Colours = Float[np.ndarray, "height width bands"]
Valid = Bool[np.ndarray, "height width"]

_STATISTICS_SAMPLE = 2**16


def to_unit_range(image: Num[np.ndarray, "height width bands"], valid: Valid) -> Colours:
    """Scales pixels to lie from 0 to 1. Three bands share one scale, which keeps their hue."""
    if image.dtype == np.uint8:
        return image * np.float32(1 / 255)
    axis = None if image.shape[-1] == 3 else 0
    low, usual = np.percentile(some_pixels(image, valid).astype(float), [0.1, 99.9], axis=axis)
    # Black stays at 0, so that ratios of brightness hold. Only far outliers are clipped.
    low = np.minimum(low, 0)
    high = np.minimum(image[valid].max(axis), np.where(usual > low, 2 * usual - low, np.inf))
    span = np.where(high > low, high - low, 1)
    scaled = (image - low.astype(np.float32)) / span.astype(np.float32)
    return np.where(valid[..., None], scaled.clip(0, 1), 0).astype(np.float32, copy=False)


def count_colours(colours: Colours, valid: Valid, limit: int) -> int | None:
    """The number of distinct colours, or None if it is over `limit`."""
    if len(np.unique(some_pixels(colours, valid, 4 * limit + 1000), axis=0)) > limit:
        return None
    unseen = valid.copy()
    for count in range(1, limit + 1):
        colour = colours[np.unravel_index(unseen.argmax(), unseen.shape)]
        unseen &= np.logical_or.reduce([colours[..., i] != value for i, value in enumerate(colour)])
        if not unseen.any():
            return count
    return None


def some_pixels(
    image: Num[np.ndarray, "height width bands"], valid: Valid, count: int = _STATISTICS_SAMPLE
) -> Num[np.ndarray, "pixels bands"]:
    """Up to `count` of the pixels that have data, the same ones on every call."""
    places = np.flatnonzero(valid)
    if len(places) > count:
        places = places[np.random.default_rng(0).choice(len(places), count, replace=False)]
    return image[np.unravel_index(places, valid.shape)]


def blur(colours: Colours, valid: Valid, sigma: float) -> Colours:
    """A Gaussian blur into which pixels with no data do not bleed."""
    if sigma == 0:
        return colours
    if valid.all():
        return cv2.GaussianBlur(colours, (0, 0), sigma).reshape(colours.shape)
    weights = cv2.GaussianBlur(valid.astype(np.float32), (0, 0), sigma)
    sums = cv2.GaussianBlur(colours * valid[..., None], (0, 0), sigma).reshape(colours.shape)
    return sums / np.maximum(weights, 1e-12)[..., None]


def stretch(colours: Colours, valid: Valid) -> Colours:
    """The decorrelation stretch: gives every principal axis of the colours the same spread."""
    sample = some_pixels(colours, valid).astype(float)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, bias=True)))
    # The floor keeps rounding noise along an unused axis from being blown up.
    whiten = axes / np.sqrt(np.maximum(variances, 1e-6)) @ axes.T
    # Three standard deviations either way fill the range.
    stretched = (colours - sample.mean(0).astype(np.float32)) @ (whiten / 6).astype(np.float32)
    return np.clip(stretched + 0.5, 0, 1)


def to_space(colours: Colours, space: Space) -> list[Float[np.ndarray, "height width"]]:
    """One plane per coordinate. Hue and saturation are an angle and a radius, given as x and y,
    so the reds on either side of 0° are neighbours and the hue of a grey does not count."""
    if space == "rgb":
        return list(cv2.split(colours))
    if space == "hsv":
        degrees, saturation, value = cv2.split(cv2.cvtColor(colours, cv2.COLOR_RGB2HSV))
        return [*cv2.polarToCart(saturation, degrees, angleInDegrees=True), value]
    red, green, blue = cv2.split(colours)
    intensity = (red + green + blue) / 3
    saturation = (intensity - np.minimum(np.minimum(red, green), blue)) / (intensity + 1e-7)
    hue = np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue)
    return [saturation * np.cos(hue), saturation * np.sin(hue), intensity]


def to_points(
    colours: Colours, valid: Valid, space: Space, position: float
) -> Float[np.ndarray, "pixels features"]:
    """A row for each pixel with data: its colour, then x and y from 0 to `position`."""
    y, x = (np.arange(n, dtype=np.float32) * (position / max(valid.shape)) for n in valid.shape)
    planes = np.stack(np.broadcast_arrays(*to_space(colours, space), x, y[:, None]))
    return (planes.reshape(len(planes), -1) if valid.all() else planes[:, valid]).T


def shrink(colours: Colours, valid: Valid, side: int) -> tuple[Colours, Valid]:
    """Averages the pixels with data down to a longer side of at most `side`."""
    scale = side / max(valid.shape)
    if scale >= 1:
        return colours, valid
    size = [max(1, round(n * scale)) for n in valid.shape[::-1]]
    share, *sums = (
        cv2.resize(plane * valid, size, interpolation=cv2.INTER_AREA)
        for plane in (np.float32(1), *np.moveaxis(colours, -1, 0))
    )
    return np.stack(sums, -1) / np.maximum(share, 1e-12)[..., None], share > 0
