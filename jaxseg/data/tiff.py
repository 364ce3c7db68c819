"""TIFF files: any number of bands, their names, no-data and place on the ground."""

import html
import logging
import math
import re
from typing import IO, NamedTuple

import numpy as np
import tifffile

from jaxseg.data.grids import Grid
from jaxseg.data.pixels import RGB, Header, Layout, Pixels, band_name, upright, without_no_data
from jaxseg.data.problems import MAX_BANDS, FileError, check_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION, GDAL_METADATA, GDAL_NO_DATA = 274, 42112, 42113

# It logs what it then raises, and that is reported with the file's name.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Tags(NamedTuple):
    header: Header
    bands: int
    names: tuple[str, ...]
    no_data: float | None
    alpha: bool
    """Whether the last band is tagged as transparency."""
    colour_map: np.ndarray | None
    cmyk: bool
    lossy: bool


def read_tags(stream: IO[bytes]) -> Tags:
    with tifffile.TiffFile(stream) as tiff:
        return _tags(tiff)


def read_values(stream: IO[bytes], file: str) -> tuple[Tags, np.ndarray, np.ndarray | None]:
    """Returns the tags, the stored values with bands last, and the file's own validity mask."""
    with tifffile.TiffFile(stream) as tiff:
        tags, series = _tags(tiff), tiff.series[0]
        check_size(file, tags.header.size, tags.bands, series.dtype.itemsize)
        page = series.keyframe
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > (
            tiff.filehandle.size
        ):
            raise FileError(file, "is truncated.")
        values = np.moveaxis(series.asarray(maxworkers=1), _plane_axes(series), (0, 1))
        values = values.reshape(*values.shape[:2], -1)
        valid = None
        for other in tiff.series[1:]:
            if other.keyframe.is_mask and other.shape == values.shape[:2]:
                valid = upright(other.asarray(maxworkers=1) != 0, tags.header.orientation)
        return tags, upright(values, tags.header.orientation), valid


def to_pixels(tags: Tags, values: np.ndarray, valid: np.ndarray | None, layout: Layout) -> Pixels:
    names, no_data = tags.names, tags.no_data
    if tags.colour_map is not None:
        valid = valid if no_data is None else values[..., 0] != no_data
        values, names, no_data = tags.colour_map[values[..., 0].astype(np.intp)], RGB, None
    elif tags.cmyk:
        light = 255 - values.astype(np.uint16)
        values, names = ((light[..., :3] * light[..., 3:4] + 127) // 255).astype(np.uint8), RGB
    elif tags.alpha and _drops_alpha(values, layout):
        valid = (values[..., -1] != 0) & (True if valid is None else valid)
        values, names = np.ascontiguousarray(values[..., :-1]), names[:-1]
    values, valid = without_no_data(values, no_data, valid)
    return Pixels(values, tags.header, valid, names)


def _drops_alpha(values: np.ndarray, layout: Layout) -> bool:
    """GDAL and tifffile tag any fourth band as alpha unless told not to, so ask the pixels."""
    if len(layout.bands) == values.shape[-1]:
        return False
    last = values[..., -1]
    clear = np.count_nonzero(last == 0)
    opaque = np.count_nonzero(np.isin(last, (1,) if last.dtype.kind == "f" else (255, 65535)))
    return bool(clear + opaque >= last.size * (0.8 if clear and opaque else 1))


def _plane_axes(series: tifffile.TiffPageSeries) -> tuple[int, int]:
    shape, axes = series.shape, series.axes
    # Given (height, width, bands), tifffile writes one page for each row unless told otherwise.
    if (
        series.kind == "shaped"
        and len(shape) == 3
        and axes[1:] == "YX"
        and shape[2] < min(shape[:2])
    ):
        return 0, 1
    return axes.index("Y"), axes.index("X")


def _tags(tiff: tifffile.TiffFile) -> Tags:
    series = tiff.series[0]
    page = series.keyframe
    height, width = (series.shape[axis] for axis in _plane_axes(series))
    bands = math.prod(series.shape) // (height * width)
    orientation = int(page.tags.valueof(_ORIENTATION, 1))
    size = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    no_data = page.tags.valueof(GDAL_NO_DATA)
    colour_map = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    if colour_map is not None:
        colour_map = (colour_map.T >> (8 if colour_map.max() > 255 else 0)).astype(np.uint8)
    return Tags(
        header=Header(size, False, orientation, Grid.of(page)),
        bands=bands,
        names=_band_names(page.tags.valueof(GDAL_METADATA, ""), min(bands, MAX_BANDS)),
        no_data=None if no_data is None else float(no_data),
        alpha=bands > 1 and any(page.extrasamples[-1:]),
        colour_map=colour_map,
        cmyk=page.photometric == tifffile.PHOTOMETRIC.SEPARATED and page.dtype == np.uint8,
        lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
    )


def _band_names(metadata: str, count: int) -> tuple[str, ...]:
    """GDAL's band descriptions, or else its colour interpretations."""
    for role in ("description", "colorinterp"):
        found = dict(re.findall(rf'sample="(\d+)" role="{role}">([^<]*)<', metadata))
        names = [band_name(html.unescape(found.get(str(band), ""))) for band in range(count)]
        names = ["" if name in ("undefined", "grey", "alpha") else name for name in names]
        filled = tuple(name or f"band{band + 1}" for band, name in enumerate(names))
        if count > 1 and any(names) and len(set(filled)) == count:
            return filled
    return ()
