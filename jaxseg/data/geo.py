"""Rasters read in windows, and brought onto another raster's grid. Needs the `geo` extra."""

import contextlib
import importlib.util
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxseg.data import decoding, recent, tiff
from jaxseg.data.marks import UNMARKED, Marks
from jaxseg.data.pixels import Layout, Pixels, Window
from jaxseg.data.problems import FileError, blame, check_size
from jaxseg.files import is_remote

_GDAL_CACHE_BYTES = 64 * 2**20  # Its default, 5% of memory, would fill with blocks read once.
_warnings_lock = threading.Lock()

Stored = tuple[np.ndarray, np.ndarray | None]
"""The stored values with bands last, and the file's own validity mask."""


def require(file: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise FileError(file, "needs the `geo` extra: in jaxseg's folder, pip install '.[geo]'.")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """rasterio warns of each raster with no place on the ground, which is no fault here."""
    from rasterio.errors import NotGeoreferencedWarning

    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextlib.contextmanager
def opened(file: str) -> Iterator[Any]:
    require(file, "rasterio")
    import rasterio

    with blame(file, "a raster"), rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        with quietly():
            raster = rasterio.open(file, driver="GTiff")
        with raster:
            yield raster


def has_windows(file: str) -> bool:
    """Whether GDAL sees all of the file's bands. It does not when each is on a page of its own."""
    tags = decoding.read_tiff_tags(file)
    if tags is None or tags.cmyk:
        return False
    with opened(file) as raster:
        return (raster.shape, raster.count) == (tags.header.size, tags.bands)


def read_window(file: str, window: Window) -> Stored:
    with opened(file) as raster:
        itemsize = np.dtype(raster.dtypes[0]).itemsize
        check_size(file, window[2:], raster.count, itemsize)
        nbytes = window.height * raster.width * raster.count * itemsize
        in_strips = raster.compression and raster.block_shapes[0][1] >= raster.width > window.width
        if not in_strips or nbytes > recent.MOST_ROW_BYTES or is_remote(file):
            return _read(raster, window)
        # A compressed strip is decoded whole, so the windows beside this one get it for nothing.
        rows = window._replace(left=0, width=raster.width)
        which = rows, os.stat(file).st_ctime_ns
        values, valid = recent.rows_once(lambda: _read(raster, rows), file, which, nbytes)
    part = window._replace(top=0).slices
    return values[part].copy(), None if valid is None else valid[part].copy()


def _read(raster: Any, window: Window) -> Stored:
    ranges = tuple((part.start, part.stop) for part in window.slices)
    values = np.empty((window.height, window.width, raster.count), raster.dtypes[0])
    raster.read(window=ranges, out=np.moveaxis(values, -1, 0))
    masked = [flag.name for flag in raster.mask_flag_enums[0]] == ["per_dataset"]
    return values, raster.read_masks(1, window=ranges) != 0 if masked else None


def read_pixels(file: str, reference: str, layout: Layout, window: Window) -> Pixels:
    """The part of `file` that lies under a window of `reference`."""
    tags = decoding.read_tiff_tags(file)
    assert tags is not None
    if file == reference or tags.header.size == decoding.read_header(reference).size:
        return tiff.to_pixels(tags, *read_window(file, window), layout)
    values, covered = _warp(file, reference, window, "bilinear")
    return tiff.to_pixels(tags, values, covered, layout)


def regrid_marks(file: str, tags: tiff.Tags, image: str, window: Window | None) -> Marks:
    """A label raster's marks on an image's grid. What it does not cover is unmarked."""
    values, covered = _warp(file, image, window, "nearest")
    if window is None and not covered.any():
        raise FileError(file, f"covers none of the ground that {image} shows.")
    marks = decoding.tiff_marks(tags, values, file)
    if covered.all():
        return marks
    indices = marks.indices.astype(np.min_scalar_type(len(marks.keys)))
    indices[~covered] = len(marks.keys)
    palette = None if marks.palette is None else np.append(marks.palette, UNMARKED)
    return replace(marks, indices=indices, keys=np.append(marks.keys, UNMARKED), palette=palette)


def grid_of(image: str, window: Window | None) -> tuple[Any, Any, tuple[int, int]]:
    """The coordinate system, transform and size of a raster or a window of it."""
    with opened(image) as raster:
        top, left, height, width = window or (0, 0, *raster.shape)
        transform = raster.transform @ raster.transform.translation(left, top)
        return raster.crs, transform, (height, width)


def _warp(file: str, onto: str, window: Window | None, method: str) -> tuple[np.ndarray, Any]:
    crs, transform, (height, width) = grid_of(onto, window)
    check_size(onto, (height, width))
    with opened(file) as raster:
        from rasterio.enums import Resampling
        from rasterio.vrt import WarpedVRT

        if raster.transform.is_identity:  # With no place on the ground, it spans the same area.
            _, _, (full_height, full_width) = grid_of(onto, None)
            scale = transform.scale(full_width / raster.width, full_height / raster.height)
            source = grid_of(onto, Window(0, 0, 1, 1))[1] @ scale
        else:
            source = raster.transform
        fallback = crs or raster.crs or "EPSG:3857"  # GDAL wants one, and any will do for both.
        has_alpha = raster.colorinterp[-1].name == "alpha"
        with WarpedVRT(
            raster,
            src_crs=raster.crs or fallback,
            src_transform=source,
            # A label's no-data may be its background, so it is carried over as a value.
            src_nodata=None if method == "nearest" else raster.nodata,
            nodata=None,
            crs=fallback,
            transform=transform,
            width=width,
            height=height,
            resampling=Resampling[method],
            tolerance=1e-3,
            add_alpha=not has_alpha,
        ) as warped:
            values = np.moveaxis(warped.read(), 0, -1)
    return np.ascontiguousarray(values[..., :-1]), values[..., -1] != 0
