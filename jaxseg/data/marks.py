"""A decoded mask, before anything is known of what its values mean.

Each distinct value has an integer key. An id is its own key, as is a grey. Other colours lie above
`COLOUR`, so a mask that happens to be all black agrees with the coloured ones beside it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Int, Num

from jaxseg.data.pixels import Window
from jaxseg.data.problems import FileError, abridged
from jaxseg.errors import UserError

COLOUR = 1 << 40
UNMARKED = -1
"""The key of pixels that the format itself leaves without a label."""

_BYTE_KEYS = np.arange(256)
_EXACT_IN_FLOAT32 = 2**24  # OpenCV counts in that type.

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Marks:
    indices: Int[np.ndarray, "height width"]
    """Places in `keys`."""
    keys: Int[np.ndarray, " values"]
    palette: Int[np.ndarray, " values"] | None = None
    """For a palette image, the key of each index's colour."""
    compact: bool = False
    """Whether the palette has only the colours in use, as after an optimiser renumbered it."""
    no_data: int | None = None
    lossy: bool = False

    def histogram(self, where: Bool[np.ndarray, "height width"] | None = None) -> np.ndarray:
        """The number of pixels at each place in `keys`."""
        if self.indices.dtype != np.uint8:
            chosen = self.indices.ravel() if where is None else self.indices[where]
            return np.bincount(chosen, minlength=len(self.keys))
        counts = np.zeros(256, np.int64)
        rows = max(1, _EXACT_IN_FLOAT32 // max(1, self.indices.shape[1]))
        for top in range(0, len(self.indices), rows):
            part = np.s_[top : top + rows]
            chosen = None if where is None else where[part].view(np.uint8)
            found = cv2.calcHist([self.indices[part]], [0], chosen, [256], [0, 256])
            counts += found.ravel().astype(np.int64)
        return counts[: len(self.keys)]

    def paint(self, table: np.ndarray) -> np.ndarray:
        """The image that has `table[i]` wherever the value is `keys[i]`."""
        if self.indices.dtype == np.uint8 and table.dtype == np.int16:
            return cv2.LUT(self.indices, np.resize(table, 256))
        return table[self.indices]

    def solid_histogram(self) -> np.ndarray:
        """As `histogram`, of the pixels that start a block of 2×2 with one value."""
        at = self.indices
        across = at[:, :-1] == at[:, 1:]
        solid = np.zeros(at.shape, bool)
        solid[:-1, :-1] = across[:-1] & across[1:] & (at[:-1, :-1] == at[1:, :-1])
        return self.histogram(solid)

    def crop(self, window: Window | None) -> "Marks":
        return replace(self, indices=self.indices[window.slices].copy()) if window else self

    def by_colour(self) -> "Marks":
        return self if self.palette is None else replace(self, keys=self.palette, palette=None)

    def snapped(self, anchors: Sequence[int]) -> "Marks":
        """Moves every value to the nearest of `anchors`."""
        keys = self.by_colour().keys
        distances = np.square(_channels(keys)[:, None] - _channels(np.array(anchors))).sum(-1)
        nearest = np.where(keys < 0, keys, np.array(anchors)[distances.argmin(axis=1)])
        return replace(self, keys=nearest, palette=None, lossy=False)


def to_marks(values: Num[np.ndarray, "height width *channels"], file: str) -> Marks:
    """Takes ids of any type, with or without a channel axis, or 8-bit colours."""
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not values.size:
        raise FileError(file, f"is no mask: it has shape {values.shape} and type {values.dtype}.")
    packed = False
    if values.ndim == 3:
        values, packed = _one_channel(values, file)
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values) & (np.abs(values) < 2**31), values, UNMARKED)
        if (values != np.rint(values)).any():
            raise FileError(file, "holds fractions, where a mask holds whole class ids.")
        values = values.astype(np.int32)
    if values.dtype in (np.uint8, bool):
        return Marks(np.ascontiguousarray(values, np.uint8), _BYTE_KEYS)
    # Masks are mostly long runs, so it is far quicker to sort one value of each run.
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    keys, places = np.unique(flat[starts], return_inverse=True)
    places = places.astype(np.min_scalar_type(len(keys) - 1))
    indices = np.repeat(places, np.diff(starts, append=flat.size)).reshape(values.shape)
    if packed:
        return Marks(indices, colour_keys(keys.view(np.uint8).reshape(-1, 4)[:, :3]))
    return Marks(indices, keys.astype(np.int64))


def _one_channel(values: np.ndarray, file: str) -> tuple[np.ndarray, bool]:
    """Returns one number for each pixel, and whether it is a colour packed into four bytes."""
    channels = values.shape[-1]
    if channels > 4:
        raise FileError(file, f"has {channels} channels, where a mask has ids or colours.")
    if channels == 1:
        return values[..., 0], False
    first, alpha = values[..., 0], values[..., -1]
    grey = channels == 2 or (_is_grey(values[::16]) and _is_grey(values))
    if channels != 3 and alpha.min() != alpha.max():
        if grey and first.min() == first.max():
            return alpha, False  # Drawn on a transparent layer in a single shade.
        values = values * (alpha > 0)[..., None]  # What lies under transparency is arbitrary.
    if grey:
        return values[..., 0], False
    if values.dtype != np.uint8 and (values.min() < 0 or values.max() > 255):
        raise FileError(file, "has colours of more than 8 bits. Save masks as 8-bit PNG.")
    colours = np.ascontiguousarray(values[..., :3], np.uint8)
    return cv2.cvtColor(colours, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0], True


def _is_grey(values: Num[np.ndarray, "height width channels"]) -> bool:
    return all(np.array_equal(values[..., 0], values[..., channel]) for channel in (1, 2))


def colour_keys(colours: Any) -> Int[np.ndarray, " count"]:
    red, green, blue = np.asarray(colours, np.int64).reshape(-1, 3).T
    return np.where((red == green) & (red == blue), red, COLOUR | red << 16 | green << 8 | blue)


def colour_of(key: int) -> Colour:
    red, green, blue = _channels(np.array([key]))[0].tolist()
    return red, green, blue


def _channels(keys: np.ndarray) -> Int[np.ndarray, "keys channels"]:
    return np.where(keys[:, None] >= COLOUR, keys[:, None] >> [16, 8, 0] & 255, keys[:, None])


def key_text(key: int) -> str:
    return f"#{key - COLOUR:06x}" if key >= COLOUR else str(key)


def list_keys(keys: Sequence[int]) -> str:
    return abridged([key_text(key) for key in keys], 12)


def parse_key(text: str) -> int:
    text = str(text).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(colour_keys(list(bytes.fromhex(text[1:])))[0])
    if re.fullmatch(r"-?\d{1,10}", text):
        return int(text)
    raise UserError(f"{text!r} is no mask value. Give a whole number, or a colour such as #ff8000.")
