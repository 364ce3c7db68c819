"""A decoded image, and how its bands are matched to those that a run expects."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Num

from jaxseg.data.grids import Grid
from jaxseg.data.problems import FileError, abridged

RGB = ("red", "green", "blue")
_BAND_ALIASES = {
    alias: name
    for name, aliases in {  # B02 and the like are Sentinel-2's.
        "blue": ("b", "b02"),
        "green": ("g", "b03"),
        "red": ("r", "b04"),
        "nir": ("b08", "near infrared", "near-infrared", "near_infrared"),
        "grey": ("gray",),
    }.items()
    for alias in aliases
}


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    size: tuple[int, int]
    """Height and width, upright."""
    photo: bool
    """Whether it is an 8-bit picture and no TIFF, so that its scale is arbitrary."""
    orientation: int = 1
    """The EXIF orientation that was applied."""
    grid: Grid | None = None

    def crop(self, window: Window) -> "Header":
        grid = self.grid and self.grid.shifted(window.top, window.left)
        return self._replace(size=(window.height, window.width), grid=grid)


class Layout(NamedTuple):
    """The bands and pixel type that images must have. What is left empty is free."""

    bands: tuple[str, ...] = ()
    dtype: str | None = None


@dataclass(frozen=True)
class Pixels:
    values: Num[np.ndarray, "height width bands"]
    header: Header
    valid: Bool[np.ndarray, "height width"] | None = None
    names: tuple[str, ...] = ()
    """Band names, where the file states them."""

    @property
    def bands(self) -> tuple[str, ...]:
        count = self.values.shape[-1]
        usual = {1: ("grey",), 3: RGB}
        return self.names or usual.get(count) or tuple(f"band{i + 1}" for i in range(count))

    def crop(self, window: Window) -> "Pixels":
        valid = None if self.valid is None else self.valid[window.slices].copy()
        values = self.values[window.slices].copy()
        return replace(self, values=values, header=self.header.crop(window), valid=valid)


def band_name(text: str) -> str:
    """The name by which pretrained filters find a band: `B04` and `Red` are both `red`."""
    text = text.strip().lower()
    return _BAND_ALIASES.get(text, text)


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return np.ascontiguousarray(array)


def without_no_data(
    values: Num[np.ndarray, "height width bands"],
    no_data: float | None = None,
    valid: Bool[np.ndarray, "height width"] | None = None,
) -> tuple[Num[np.ndarray, "height width bands"], Bool[np.ndarray, "height width"] | None]:
    """Returns finite values of a type that devices take, zero where not valid, and where valid."""
    gaps = [] if valid is None else [~valid]
    if no_data is not None and not np.isnan(no_data):
        with np.errstate(over="ignore"):
            missing = np.moveaxis(values == no_data, -1, 0)
        # A dark or saturated pixel may reach 0 or 255 in one band, but none reaches -9999.
        combine = np.logical_and if no_data in (0, 255) else np.logical_or
        gaps.append(combine.reduce(np.ascontiguousarray(missing)))
    if values.dtype == bool:
        values = values.astype(np.uint8) * np.uint8(255)
    elif values.dtype.kind == "f" or values.dtype.itemsize > 4:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        if not (finite := np.isfinite(values)).all():
            gaps.append(~finite.all(axis=-1))
    if not gaps or not (gap := np.logical_or.reduce(gaps)).any():
        return values, None
    values = values.copy()
    values[gap] = 0
    return values, ~gap


def conform(pixels: Pixels, layout: Layout, file: str) -> Pixels:
    """Puts the bands in the layout's order, and refuses an image that does not fit it."""
    wanted, found, values = tuple(layout.bands), pixels.bands, pixels.values
    if layout.dtype not in (None, values.dtype.name):
        raise _mismatch(pixels, layout, file)
    if wanted in ((), found):
        return pixels
    unnamed = not pixels.names or all(re.fullmatch(r"band\d+|grey", name) for name in wanted)
    if (pixels.names or pixels.header.photo) and set(wanted) <= set(found):
        values = values[..., [found.index(name) for name in wanted]]
    elif wanted == RGB and found == ("grey",):
        values = np.repeat(values, 3, axis=-1)
    elif wanted == ("grey",) and found == RGB and (values == values[..., :1]).all():
        values = values[..., :1]
    elif len(wanted) != len(found) or not unnamed:
        raise _mismatch(pixels, layout, file)
    return replace(pixels, values=np.ascontiguousarray(values), names=wanted)


def describe_bands(bands: tuple[str, ...], dtype: str | None) -> str:
    text = f"{len(bands)} {'band' if len(bands) == 1 else 'bands'} ({abridged(bands, 12)})"
    return f"{text} of {dtype}" if dtype else text


def _mismatch(pixels: Pixels, layout: Layout, file: str) -> FileError:
    found = describe_bands(pixels.bands, pixels.values.dtype.name)
    return FileError(file, f"has {found}, where {describe_bands(*layout)} are expected.")
