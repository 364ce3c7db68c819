"""Masks as polygons: GeoJSON for a map, and labelme JSON to correct and train on again."""

import importlib.util
import json
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np

from jaxseg.data import geo
from jaxseg.data.example import ANOMALY, IGNORE, Schema
from jaxseg.errors import UserError
from jaxseg.inference import outputs, sheets
from jaxseg.inference.rasters import Raster
from jaxseg.inference.sheets import Plane

SUFFIXES = {"geojson": ".geojson", "labelme": ".json"}
BLOCK = 4096
"""A larger mask is outlined in blocks of this side, at whose edges its regions are cut."""

_TOLERANCE = 0.8
"""In pixels. Just enough to turn a staircase into a line, which leaves few points to drag."""


def check_format(name: str) -> None:
    if name not in SUFFIXES:
        raise UserError(f"--polygons takes {' or '.join(SUFFIXES)}, not {name!r}.")
    if name == "geojson" and not importlib.util.find_spec("rasterio"):
        raise UserError("GeoJSON needs rasterio: pip install 'jaxseg[geo]'.")


def save_geojson(file: str, mask: Plane, schema: Schema, raster: Raster) -> None:
    """In longitude and latitude. Without a coordinate system, in the raster's units or pixels."""
    save_list(file, {"type": "FeatureCollection"}, "features", _features(mask, schema, raster))


def save_labelme(file: str, mask: Plane, schema: Schema, image: str) -> None:
    """`image` is the name of the picture beside `file`."""
    height, width = mask.shape
    fields = {"version": "5.0.1", "flags": {}, "imagePath": image, "imageData": None}
    fields |= {"imageHeight": height, "imageWidth": width}
    save_list(file, fields, "shapes", _shapes(mask, schema))


def save_list(file: str, fields: dict[str, Any], name: str, entries: Iterable[Any]) -> None:
    """A JSON object whose last field is a list, an entry a line, never all in memory."""
    with open(file, "w") as stream:
        stream.write(json.dumps(fields | {name: []}).removesuffix("]}"))
        for index, entry in enumerate(entries):
            stream.write(f"{',' * (index > 0)}\n{json.dumps(entry)}")
        stream.write("\n]}\n")


def _has_background(schema: Schema) -> bool:
    return len(schema.classes) == 2 or schema.classes[0].strip("_").lower() == "background"


def _features(mask: Plane, schema: Schema, raster: Raster) -> Iterator[dict[str, Any]]:
    from rasterio import Affine, features, warp, windows

    crs, transform = None, Affine.identity()
    if raster.is_placed:
        with geo.opened(raster.reference) as source:
            crs, transform = source.crs, source.transform
    names = dict(enumerate(zip(schema.classes, schema.output_ids, strict=True)))
    names[ANOMALY] = "unknown", outputs.id_count(schema)
    for block in sheets.blocks(mask.shape, BLOCK):
        ids = np.ascontiguousarray(mask[block])
        drawn = (ids != IGNORE) & ((ids != 0) | (not _has_background(schema)))
        corner = windows.transform(windows.Window.from_slices(*block), transform)
        found = list(features.shapes(ids, drawn, transform=corner))
        shapes = [shape for shape, _ in found]
        if found and crs and (crs.is_geographic or crs.is_projected):
            shapes = warp.transform_geom(crs, "OGC:CRS84", shapes)
        for shape, (_, value) in zip(shapes, found, strict=True):
            properties = dict(zip(("class", "class_id"), names[int(value)], strict=True))
            yield {"type": "Feature", "properties": properties, "geometry": shape}


def _shapes(mask: Plane, schema: Schema) -> Iterator[dict[str, Any]]:
    """labelme has no holes, but draws in order: each region follows the one that surrounds it."""
    names = dict(enumerate(schema.classes)) | {IGNORE: "__ignore__", ANOMALY: "unknown"}
    if _has_background(schema):
        names[0] = "_background_"
    for block in sheets.blocks(mask.shape, BLOCK):
        ids, corner = mask[block], (block[1].start, block[0].start)
        outlines = [
            (names[value], outline)
            for value in np.unique(ids).tolist()
            for outline in _outlines(ids == value, enclosed=names[value] == "_background_")
        ]
        for name, outline in sorted(outlines, key=lambda it: -cv2.contourArea(it[1])):
            points = (cv2.approxPolyDP(outline, _TOLERANCE, closed=True)[:, 0] + corner).tolist()
            points += points[-1:] * (3 - len(points))
            shape = {"label": name, "points": points, "group_id": None, "shape_type": "polygon"}
            yield shape | {"flags": {}}


def _outlines(region: np.ndarray, *, enclosed: bool) -> Iterator[np.ndarray]:
    """The outer edge of each part. With `enclosed`, only of those that touch no border."""
    if enclosed:
        # Regions join at corners, so what they enclose does not.
        count, parts = cv2.connectedComponents(region.view(np.uint8), connectivity=4)
        is_inside = np.arange(count) > 0
        is_inside[np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]])] = False
        region = is_inside[parts]
    found, tree = cv2.findContours(region.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    return (outline for index, outline in enumerate(found) if tree[0, index, 3] < 0)
