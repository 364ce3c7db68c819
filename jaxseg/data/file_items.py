"""Items whose image is a file, or one file for each band."""

import importlib.util
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from jaxseg.data import decoding, geo
from jaxseg.data.catalogue import Item, Pair, check_same_size
from jaxseg.data.marks import Marks
from jaxseg.data.pixels import (
    Header,
    Layout,
    Pixels,
    Window,
    band_name,
    conform,
    upright,
    without_no_data,
)
from jaxseg.data.problems import FileError
from jaxseg.data.recent import read_once
from jaxseg.data.resizing import resize_image, resize_mask

BAND_FILE = re.compile(
    r"(?:.*[_-])?(b\d\d?|b8a|red|green|blue|nir|swir\d*)(?:_\d+m)?\.(?:tiff?|jp2)", re.IGNORECASE
)
_WINDOWED_LABELS = (".tif", ".tiff", ".geojson", ".gpkg", ".shp")


class Labels(Protocol):
    """A mask file, or shapes to draw."""

    @property
    def file(self) -> str: ...

    def read(self, image: str, header: Header, window: Window | None = None) -> Marks:
        """The marks for the image at that path. Only the window's, if one is given."""
        ...


@dataclass(frozen=True, slots=True)
class MaskFile:
    file: str
    aligned: bool = False
    """Whether the format promises that the mask lies on its image's pixels."""

    def read(self, image: str, header: Header, window: Window | None = None) -> Marks:
        tags = decoding.read_tiff_tags(self.file) if header.grid or window else None
        if tags is not None:
            grid, size = tags.header.grid, tags.header.size
            differs = grid != header.grid and not self.aligned
            if grid and header.grid and (differs or size != header.size):
                return geo.regrid_marks(self.file, tags, image, window)
            if window is not None and size == header.size:
                return decoding.tiff_marks(tags, geo.read_window(self.file, window)[0], self.file)
        return line_up(decoding.read_marks(self.file), header, self.file).crop(window)


def line_up(marks: Marks, header: Header, file: str) -> Marks:
    """Turns marks that were drawn on the stored pixels of a photo that EXIF turns upright."""
    if header.orientation >= 5 and marks.indices.shape != header.size:
        turned = upright(marks.indices, header.orientation)
        marks = replace(marks, indices=turned) if turned.shape == header.size else marks
    return check_same_size(file, marks, header.size)


@dataclass(frozen=True, slots=True, eq=False)
class FileItem(Item):
    name: str
    files: tuple[str, ...]
    labels: Labels | None = None

    @property
    def file(self) -> str:
        return self.files[0] if len(self.files) == 1 else posixpath.dirname(self.files[0])

    @property
    def label_file(self) -> str | None:
        return None if self.labels is None else self.labels.file

    @property
    def paths(self) -> tuple[str, ...]:
        return self.files

    def header(self) -> Header:
        return self._finest()[1]

    def read(self, layout: Layout) -> Pair:
        if len(self.files) == 1:
            reference, pixels = self.file, decoding.read_pixels(self.file, layout)
        else:
            bands = [decoding.read_pixels(file, Layout()) for file in self.files]
            reference, header = self._finest([band.header for band in bands])
            pixels = self._stack(
                [_on_grid(*each, reference, header) for each in zip(self.files, bands, strict=True)]
            )
        marks = self.labels.read(reference, pixels.header) if self.labels else None
        return Pair(conform(pixels, layout, self.file), marks)

    def encoded(self) -> bytes | None:
        if len(self.files) > 1:
            return None
        with decoding.open_binary(self.file) as stream:
            return stream.read()

    def read_marks(self) -> Marks | None:
        return self.labels.read(*self._finest()) if self.labels else None

    def read_window(self, layout: Layout, window: Window) -> Pair:
        reference, header = self._finest()
        windowed = header.orientation == 1 and importlib.util.find_spec("rasterio")
        if not windowed or not all(map(geo.has_windows, self.files)):
            return Item.read_window(self, layout, window)
        if len(self.files) == 1:
            pixels = geo.read_pixels(self.file, reference, layout, window)
        else:
            pixels = self._stack(
                [geo.read_pixels(file, reference, Layout(), window) for file in self.files]
            )
        pixels = replace(pixels, header=header.crop(window))
        if self.labels is None:
            marks = None
        elif self.labels.file.lower().endswith(_WINDOWED_LABELS):
            marks = self.labels.read(reference, header, window)
        else:
            whole = read_once(self.read_marks)
            marks = whole and whole.crop(window)
        return Pair(conform(pixels, layout, self.file), marks)

    def _finest(self, headers: list[Header] | None = None) -> tuple[str, Header]:
        """The file with the most pixels, whose grid the others are brought to."""
        headers = headers or [decoding.read_header(file) for file in self.files]
        return max(zip(self.files, headers, strict=True), key=lambda each: each[1].size)

    def _stack(self, bands: list[Pixels]) -> Pixels:
        if any(band.values.shape[-1] != 1 for band in bands):
            raise FileError(self.file, "should hold one file for each band, but one has several.")
        masks = [band.valid for band in bands if band.valid is not None]
        # A dark pixel may reach the no-data value 0 in one band, but none reaches NaN or -9999.
        if bands[0].values.dtype.kind == "u":
            valid = np.logical_or.reduce(masks) if len(masks) == len(bands) else None
        else:
            valid = np.logical_and.reduce(masks) if masks else None
        matches = [BAND_FILE.fullmatch(posixpath.basename(file)) for file in self.files]
        names = tuple(band_name(match[1]) for match in matches if match)
        values = np.concatenate([band.values for band in bands], axis=-1)
        values, valid = without_no_data(values, valid=valid)
        return Pixels(values, bands[0].header._replace(photo=False), valid, names)


def _on_grid(file: str, band: Pixels, reference: str, header: Header) -> Pixels:
    """Brings a coarser band to the finest band's pixels."""
    if band.header.size == header.size:
        return replace(band, header=header)
    if band.header.grid and header.grid:
        pixels = geo.read_pixels(file, reference, Layout(), Window(0, 0, *header.size))
        return replace(pixels, header=header)
    valid = None if band.valid is None else resize_mask(band.valid, header.size)
    return Pixels(resize_image(band.values, header.size), header, valid)
