"""The working resolution, and the one resize that training and prediction share."""

import statistics
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Num, Shaped

from jaxseg.config import DataConfig
from jaxseg.data.pixels import Header
from jaxseg.errors import UserError

_OPENCV_TYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)
_SCENE_SIDE = 2048
"""A lone picture longer than this is a scene, to be trained and validated on in blocks."""


def choose_resize(config: DataConfig, headers: Sequence[Header], longest_side: int) -> int | None:
    """Camera frames share a field of view, while chips and rasters share a pixel size."""
    if config.resize == "none" or not headers:
        return None
    if config.resize != "auto":
        if config.resize < 1:
            raise UserError(f"data.resize is {config.resize}. Give a length, `auto` or `none`.")
        return config.resize
    if 2 * sum(header.photo for header in headers) <= len(headers):
        return None
    median = statistics.median_low(max(header.size) for header in headers)
    if len(headers) == 1 and median > _SCENE_SIDE:
        return None
    square = 2 * sum(header.size[0] == header.size[1] for header in headers) > len(headers)
    return None if square and median <= longest_side else min(median, longest_side)


def working_size(size: tuple[int, int], resize: int | None) -> tuple[int, int]:
    """The height and width once the longer side is `resize`."""
    height, width = size
    scale = 1 if resize is None else resize / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize_image(
    image: Num[np.ndarray, "height width bands"], size: tuple[int, int]
) -> Num[np.ndarray, "new_height new_width bands"]:
    """Averages over areas when shrinking, and is bilinear when enlarging. Keeps the type."""
    height, width = size
    if image.shape[:2] == (height, width):
        return image
    if image.dtype not in _OPENCV_TYPES:
        resized = resize_image(image.astype(np.float64), size)
        return (resized if image.dtype.kind == "f" else np.rint(resized)).astype(image.dtype)
    shrinks = height <= image.shape[0] and width <= image.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    groups = [  # OpenCV averages at most four bands at a time.
        cv2.resize(image[..., first : first + 4], (width, height), interpolation=method)
        for first in range(0, image.shape[-1], 4)
    ]
    return np.dstack(groups) if len(groups) > 1 else groups[0].reshape(height, width, -1)


def resize_mask(
    mask: Shaped[np.ndarray, "height width"], size: tuple[int, int]
) -> Shaped[np.ndarray, "new_height new_width"]:
    """Takes the value under each new pixel's centre, so labels are never blended."""
    if mask.shape == tuple(size):
        return mask
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, size, strict=True)
    )
    return mask.take(rows, axis=0).take(columns, axis=1)
