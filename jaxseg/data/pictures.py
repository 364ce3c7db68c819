"""Images, masks and scores as RGB pictures for people to look at."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Integer, Num, UInt8

from jaxseg.data.example import ANOMALY, IGNORE, Schema
from jaxseg.data.pixels import RGB

Picture = UInt8[np.ndarray, "height width 3"]
Colours = UInt8[np.ndarray, "classes 3"]

ANOMALY_COLOUR = (60, 250, 240)
IGNORE_COLOUR = (255, 255, 255)


def distinct_colours(count: int) -> Colours:
    """Dark grey for the first class, usually the background, then hues a golden angle apart."""
    hues = [
        colorsys.hsv_to_rgb(0.382 * n % 1, (0.85, 0.55)[n // 3 % 2], (0.95, 0.7)[n // 5 % 2])
        for n in range(count - 1)
    ]
    return (np.array([(0.2, 0.2, 0.24), *hues]) * 255).astype(np.uint8)


def palette(schema: Schema) -> Colours:
    if schema.colours:
        return np.array(schema.colours, np.uint8)
    return distinct_colours(len(schema.classes))


def paint(mask: Integer[np.ndarray, "height width"], colours: Colours) -> Picture:
    table = np.concatenate([colours, np.full((3, 3), 64, np.uint8)])
    table[ANOMALY], table[IGNORE] = ANOMALY_COLOUR, IGNORE_COLOUR
    return table.take(mask, axis=0)


def overlay(image: Picture, mask: Integer[np.ndarray, "height width"], colours: Colours) -> Picture:
    """`image`, from `preview`, tinted by class. Ignored pixels are left as they are."""
    tinted = cv2.addWeighted(image, 0.5, paint(mask, colours), 0.5, 0)
    return cv2.copyTo(image, (mask == IGNORE).view(np.uint8), tinted)


def preview(image: Num[np.ndarray, "height width bands"], bands: Sequence[str] = ()) -> Picture:
    """The red, green and blue bands, or else the first ones, stretched unless they are 8-bit."""
    if set(RGB) <= set(bands):
        shown = [list(bands).index(name) for name in RGB]
    else:
        shown = [0, 1, 2] if image.shape[-1] >= 3 else [0, 0, 0]
    image = image if shown == list(range(image.shape[-1])) else image[..., shown]
    return np.ascontiguousarray(image if image.dtype == np.uint8 else _stretch(image, 2, 98))


def heat_map(score: Float[np.ndarray, "height width"]) -> Picture:
    """Dark for the picture's usual scores and bright for its highest."""
    grey = _stretch(score, 25, 99.9)
    return cv2.cvtColor(cv2.applyColorMap(grey, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


def _stretch(values: np.ndarray, *percentiles: float) -> np.ndarray:
    stride = max(1, min(values.shape[:2]) // 256)
    sample = values[::stride, ::stride]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, percentiles) if sample.size else (0, 1)
    unit = (values.astype(np.float32) - np.float32(low)) / np.float32(high - low or 1)
    return (np.nan_to_num(unit).clip(0, 1) * 255).astype(np.uint8)
