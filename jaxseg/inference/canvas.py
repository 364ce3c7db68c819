"""Between an image's own size and the few padded shapes that the network is compiled for."""

import math
from collections.abc import Collection

import cv2
import numpy as np
from jaxtyping import Float, Int16, Num

Size = tuple[int, int]

_STRIDE = 32
_SMALLEST = 256


def canvas_size(size: Size, usual_sizes: Collection[Size]) -> Size:
    """Depends on nothing but `size` and the run, so neither does an image's mask."""
    snug = tuple(math.ceil(side / _STRIDE) * _STRIDE for side in size)
    if snug == size or size in usual_sizes:
        return snug[0], snug[1]
    longer = max(1 << (max(size) - 1).bit_length(), _SMALLEST)
    height, width = (longer if side > longer // 2 else longer // 2 for side in size)
    return height, width


def pad(
    image: Num[np.ndarray, "height width bands"], canvas: Size
) -> Num[np.ndarray, "rows columns bands"]:
    """By reflection, which keeps the statistics that global pooling sees."""
    height, width, _ = image.shape
    return np.pad(image, ((0, canvas[0] - height), (0, canvas[1] - width), (0, 0)), "symmetric")


def resized(plane: Float[np.ndarray, "rows columns"], size: Size) -> Float[np.ndarray, "h w"]:
    return plane if plane.shape == size else cv2.resize(plane, size[::-1])


def likeliest(
    probabilities: Float[np.ndarray, "classes rows columns"], size: Size
) -> Int16[np.ndarray, "height width"]:
    """The argmax of the resized probabilities, holding one class's plane at a time."""
    mask, best = np.zeros(size, np.int16), np.full(size, -1, np.float32)
    # A class that stays under an even share can win nowhere.
    for class_id in np.flatnonzero(probabilities.max((1, 2)) >= 0.999 / len(probabilities)):
        plane = resized(probabilities[class_id], size)
        np.putmask(mask, plane > best, class_id)
        np.maximum(best, plane, out=best)
    return mask
