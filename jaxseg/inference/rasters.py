"""An input file before it is decoded: its size, its place on the ground, and its windows."""

import io
import math
import os
import posixpath
import re
import statistics
from pathlib import Path
from typing import IO, NamedTuple

import tifffile

from jaxseg.data import decoding, geo
from jaxseg.data.catalogue import Item
from jaxseg.data.example import Example, Schema
from jaxseg.data.grids import GRID_TAGS
from jaxseg.data.labels import LabelMap
from jaxseg.data.pixels import Layout, Window
from jaxseg.data.problems import MAX_PIXELS, MAX_RASTER_PIXELS, FileError, blame
from jaxseg.files import has_tiff_suffix
from jaxseg.inference.outputs import Tags
from jaxseg.inference.sheets import Block, Scene, size_of

_RATIONAL_POLYNOMIALS = 50844
_PLACE_TAGS = (*GRID_TAGS, _RATIONAL_POLYNOMIALS)


class Raster(NamedTuple):
    item: Item
    size: tuple[int, int]
    reference: str
    """Of a folder of bands, the file with the most pixels."""
    is_placed: bool
    has_sidecar: bool

    def is_map(self, schema: Schema) -> bool:
        """A map has no field of view to scale, unless it is a chip such as the run trained on."""
        lengths = _trained_lengths(schema)
        if lengths and min(lengths) <= max(self.size) <= max(lengths):
            return False
        return self.is_placed or math.prod(self.size) > MAX_PIXELS

    def scene(self, schema: Schema, is_map: bool) -> Scene:
        layout = Layout(schema.bands, schema.dtype)

        def read(block: Block) -> Example:
            window = Window(block[0].start, block[1].start, *size_of(block))
            pixels = self.item.read_window(layout, window).pixels
            return Example(self.item.name, pixels.values, valid=pixels.valid)

        return Scene(self.size, read, is_map)

    def place(self) -> Tags:
        """The tags that put a TIFF of the same size on the same ground."""
        if self.has_sidecar:
            return _tags_from_gdal(self.reference)
        if not self.is_placed:
            return ()
        with blame(self.reference, "a TIFF"), decoding.open_binary(self.reference) as stream:
            return _place_tags(stream)


def describe(item: Item) -> Raster:
    headers = {file: decoding.read_header(file) for file in item.paths}
    reference = max(headers, key=lambda file: headers[file].size)
    header = headers[reference]
    if math.prod(header.size) > MAX_RASTER_PIXELS:
        raise FileError(reference, f"is past the limit of {MAX_RASTER_PIXELS:,} pixels.")
    has_sidecar = header.grid is None and has_tiff_suffix(reference) and _has_sidecar(reference)
    return Raster(item, header.size, reference, bool(header.grid) or has_sidecar, has_sidecar)


def training_zoom(schema: Schema) -> float:
    """The factor by which the working resolution scaled the training images."""
    lengths = _trained_lengths(schema)
    return schema.resize / statistics.median(lengths) if schema.resize and lengths else 1


def _trained_lengths(schema: Schema) -> list[int]:
    return [max(size) for size in LabelMap.of(schema).reading.sizes]


def _has_sidecar(file: str) -> bool:
    """Whether a file beside it gives its place or control points, rather than only statistics."""
    stem, suffix = posixpath.splitext(file)
    endings = (".tfw", ".wld", f"{suffix}w")
    if any(os.path.exists(stem + case(it)) for it in endings for case in (str.lower, str.upper)):
        return True
    notes = Path(f"{file}.aux.xml")
    return os.path.isfile(notes) and bool(re.search(b"<GeoTransform>|GCP", notes.read_bytes()))


def _tags_from_gdal(file: str) -> Tags:
    """Has GDAL read the files beside `file`, and spell out what they say in a TIFF of one pixel."""
    with geo.opened(file) as raster:
        from rasterio.io import MemoryFile

        if raster.transform.is_identity:
            return ()
        grid = {"crs": raster.crs, "transform": raster.transform, "width": 1, "height": 1}
        with MemoryFile() as memory:
            memory.open(driver="GTiff", count=1, dtype="uint8", **grid).close()
            return _place_tags(io.BytesIO(memory.read()))


def _place_tags(stream: IO[bytes]) -> Tags:
    with tifffile.TiffFile(stream) as tiff:
        tags = tiff.pages.first.tags
        found = [tags[code] for code in _PLACE_TAGS if code in tags]
        return [(tag.code, tag.dtype, tag.count, _stored(tiff, tag), True) for tag in found]


def _stored(tiff: tifffile.TiffFile, tag: tifffile.TiffTag) -> object:
    """Text goes as bytes: decoding would strip it, and other tags point into it."""
    if tag.dtype != tifffile.DATATYPE.ASCII:
        return tag.value
    tiff.filehandle.seek(tag.valueoffset)
    return tiff.filehandle.read(tag.count)
