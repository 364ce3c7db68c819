"""Masks as polygons: GeoJSON for a map, and labelme JSON to correct and train on again."""

import importlib.util
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from etils import epath
from jaxtyping import Bool, Int

from jaxseg import postprocess
from jaxseg.data import geo
from jaxseg.data.example import ANOMALY, IGNORE, Schema
from jaxseg.errors import UserError
from jaxseg.files import write_atomically
from jaxseg.inference import outputs, sheets
from jaxseg.inference.rasters import Raster
from jaxseg.inference.sheets import Plane

Outline = Int[np.ndarray, "points 1 2"]

FORMATS = ("geojson", "labelme")
BLOCK = 4096
"""A larger mask is outlined in blocks of this side, at whose edges its regions are cut."""

_TOLERANCE = 0.8
"""In pixels. Just enough to turn a staircase into a line, which leaves few points to drag."""


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise UserError(f"--polygons takes {' or '.join(FORMATS)}, not {name!r}.")
    if name == "geojson" and not importlib.util.find_spec("rasterio"):
        raise UserError("GeoJSON needs the `geo` extra, or `pip install rasterio`.")


def save_geojson(file: str, mask: Plane, schema: Schema, raster: Raster) -> None:
    """In longitude and latitude. Without a coordinate system, in the raster's units or pixels."""
    save_list(file, {"type": "FeatureCollection"}, "features", _features(mask, schema, raster))


def save_labelme(file: str, mask: Plane, schema: Schema, image: str) -> None:
    """`image` is the name of the picture beside `file`."""
    height, width = mask.shape
    picture = {"imagePath": image, "imageData": None, "imageHeight": height, "imageWidth": width}
    save_list(file, {"version": "5.0.1", "flags": {}, **picture}, "shapes", _shapes(mask, schema))


def write_labelme_classes(folder: epath.Path, schema: Schema, *, unknown: bool) -> None:
    """labelme's own list, which keeps the classes in order. One that is there may be edited."""
    if not (path := folder / "labels.txt").exists():
        names = (name for value, name in _labelme_names(schema).items() if value >= 0)
        listed = dict.fromkeys(["__ignore__", "_background_", *names, *["unknown"] * unknown])
        write_atomically(path, "".join(f"{name}\n" for name in listed))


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
    from rasterio import Affine, features, warp

    crs, transform = None, Affine.identity()
    if raster.is_placed:
        with geo.opened(raster.reference) as source:
            crs, transform = source.crs, source.transform
    names = dict(enumerate(zip(schema.classes, schema.output_ids, strict=True)))
    names[ANOMALY] = "unknown", outputs.id_count(schema)
    for block in sheets.blocks(mask.shape, BLOCK):
        ids = np.ascontiguousarray(mask[block])
        drawn = (ids != IGNORE) & ((ids != 0) | (not _has_background(schema)))
        corner = transform @ Affine.translation(block[1].start, block[0].start)
        found = list(features.shapes(ids, drawn, transform=corner))
        shapes = [shape for shape, _ in found]
        if found and crs and (crs.is_geographic or crs.is_projected):
            shapes = warp.transform_geom(crs, "OGC:CRS84", shapes)
        for shape, (_, value) in zip(shapes, found, strict=True):
            properties = dict(zip(("class", "class_id"), names[int(value)], strict=True))
            yield {"type": "Feature", "properties": properties, "geometry": shape}


def _labelme_names(schema: Schema) -> dict[int, str]:
    names = dict(enumerate(schema.classes)) | {IGNORE: "__ignore__", ANOMALY: "unknown"}
    return names | {0: "_background_"} if _has_background(schema) else names


def _shapes(mask: Plane, schema: Schema) -> Iterator[dict[str, Any]]:
    """labelme has no holes, but draws in order: each region follows the one that surrounds it."""
    names = _labelme_names(schema)
    for block in sheets.blocks(mask.shape, BLOCK):
        ids, corner = mask[block], (block[1].start, block[0].start)
        found = [
            (names[value], outline)
            for value in np.unique(ids).tolist()
            for outline in _outlines(ids == value, enclosed=names[value] == "_background_")
        ]
        found.sort(key=lambda it: -cv2.contourArea(it[1]))
        outlines = _tucked_under([outline for _, outline in found], ids.shape)
        for (name, _), outline in zip(found, outlines, strict=True):
            points = (cv2.approxPolyDP(outline, _TOLERANCE, closed=True)[:, 0] + corner).tolist()
            points += points[-1:] * (3 - len(points))
            shape = {"label": name, "points": points, "group_id": None, "shape_type": "polygon"}
            yield shape | {"flags": {}}


def _outlines(region: Bool[np.ndarray, "height width"], *, enclosed: bool) -> Iterator[Outline]:
    """The outer edge of each part. With `enclosed`, only of those that touch no border."""
    if enclosed:
        # Regions join at corners, so what they enclose does not.
        border = np.ones_like(region)
        border[1:-1, 1:-1] = False
        region = region & ~postprocess.connected(region, border, connectivity=4)
    found, tree = cv2.findContours(region.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    return (outline for index, outline in enumerate(found) if tree[0, index, 3] < 0)


def _tucked_under(outlines: Sequence[Outline], size: tuple[int, ...]) -> Iterator[Outline]:
    """Each grows by a pixel under those drawn after it, so that simplifying opens no gap."""
    on_top = np.full(size, -1, np.int32)
    for index, outline in enumerate(outlines):
        cv2.fillPoly(on_top, [outline], (index,))
    for index, outline in enumerate(outlines):
        left, top = (outline.min((0, 1)) - 1).clip(0).tolist()
        right, bottom = outline.max((0, 1)) + 2
        is_covered = on_top[top:bottom, left:right] > index
        own = np.zeros(is_covered.shape, np.uint8)
        cv2.fillPoly(own, [outline], (1,), offset=(-left, -top))
        grown = np.where(is_covered, cv2.dilate(own, np.ones((3, 3))), own)
        yield cv2.findContours(
            grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top)
        )[0][0]
