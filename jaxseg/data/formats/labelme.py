"""labelme's JSON: one file of shapes for each image, which may be embedded in it."""

import base64
import collections
import math
import posixpath
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jaxseg.config import DataConfig
from jaxseg.data import decoding
from jaxseg.data.catalogue import Catalogue, Item, Pair
from jaxseg.data.file_items import FileItem, line_up
from jaxseg.data.formats import folders
from jaxseg.data.formats.class_lists import find_class_list, list_above
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, read_json
from jaxseg.data.formats.shapes import Legend, drawn_size, item_name, label_of, make_legend
from jaxseg.data.marks import Marks
from jaxseg.data.pixels import Header, Layout, Window, conform
from jaxseg.data.problems import FileError, Problem, blame

_KIND = "labelme JSON"
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # As in labelme's own export.
_FARTHEST = 2**20


@dataclass(frozen=True, slots=True)
class Shapes:
    file: str
    legend: Legend

    def read(self, image: str, header: Header, window: Window | None = None) -> Marks:
        return self.draw(read_json(self.file), header).crop(window)

    def draw(self, content: Any, header: Header) -> Marks:
        with blame(self.file, _KIND):
            height, width = content.get("imageHeight"), content.get("imageWidth")
            stated = (int(height), int(width)) if height and width else None
            size = drawn_size(stated, header, self.file)
            canvas = Image.new("L" if len(self.legend.classes.names) < 256 else "I", size[::-1])
            for shape in content["shapes"]:
                value = self.legend.value(label_of(shape["label"]), self.file)
                _draw(canvas, shape, value, self.file)
        return line_up(self.legend.marks(np.asarray(canvas)), header, self.file)


def _draw(canvas: Image.Image, shape: dict[str, Any], value: int, file: str) -> None:
    kind, pen = shape.get("shape_type") or "polygon", ImageDraw.Draw(canvas)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not all(abs(number) < _FARTHEST for point in points for number in point):
        raise FileError(file, f"has a point of {shape['label']!r} impossibly far from the image.")
    xs, ys = zip(*points, strict=True) if points else ((), ())
    if kind in ("polygon", "oriented_rectangle", "rotation") and len(points) >= 3:
        pen.polygon(points, fill=value, outline=value)
    elif kind == "rectangle" and len(points) in (2, 4):
        pen.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=value, outline=value)
    elif kind in ("line", "linestrip") and len(points) >= 2:
        pen.line(points, fill=value, width=_LINE_WIDTH)
    elif kind == "circle" and len(points) == 2:
        _disc(pen, points[0], math.dist(*points), value)
    elif kind in ("point", "points") and points:
        for point in points:
            _disc(pen, point, _POINT_RADIUS, value)
    elif kind == "mask" and len(points) == 2:
        patch = decoding.read_marks(file, base64.b64decode(shape["mask"]))
        stencil = Image.fromarray(patch.paint(patch.keys > 0))
        canvas.paste(value, (int(min(xs)), int(min(ys))), stencil)
    else:
        what = f"{kind!r} with {len(points)} points"
        raise FileError(file, f"has a shape of {shape['label']!r} that cannot be drawn: {what}.")


def _disc(pen: ImageDraw.ImageDraw, centre: tuple[float, float], radius: float, value: int) -> None:
    x, y = centre
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=value, outline=value)


@dataclass(frozen=True, slots=True, eq=False)
class EmbeddedItem(Item):
    name: str
    shapes: Shapes

    @property
    def file(self) -> str:
        return self.shapes.file

    def header(self) -> Header:
        return decoding.read_header(self.file, self.encoded())

    def encoded(self) -> bytes:
        return self._image(read_json(self.file))

    def read(self, layout: Layout) -> Pair:
        content = read_json(self.file)
        pixels = decoding.read_pixels(self.file, layout, self._image(content))
        return Pair(conform(pixels, layout, self.file), self.shapes.draw(content, pixels.header))

    def _image(self, content: Any) -> bytes:
        with blame(self.file, _KIND):
            return base64.b64decode(content["imageData"])


@dataclass(frozen=True, slots=True)
class _Summary:
    path: str
    """Below the root."""
    image: str | None
    embedded: bool


def read_labelme(tree: Tree, config: DataConfig, files: list[tuple[str, str]]) -> Catalogue | None:
    """`files` are the folder and name of each JSON file that may be labelme's."""
    images = _Images(tree)
    used: dict[str, str] = {}
    summaries, problems, damaged = [], [], set()
    for folder, name in files:
        file, path = tree.path(folder, name), posixpath.join(folder, name)
        try:
            content = read_json(file)
            if not (isinstance(content, dict) and "shapes" in content) and not images.find(path):
                continue
            with blame(file, _KIND):
                used |= {label_of(shape["label"]): file for shape in content["shapes"]}
                image = images.find(path, content.get("imagePath") or "")
            summaries.append(_Summary(path, image, bool(content.get("imageData"))))
        except FileError as error:
            problems.append(error.problem)
            damaged.add(images.find(path))
    if not summaries and not problems:
        return None
    listed = find_class_list(tree).names
    if not listed and {*(above := list_above(tree).names), "__ignore__"} >= used.keys():
        listed = above
    legend, clashes = make_legend(used, listed, config)
    catalogue = Catalogue(
        "labelme", collections.defaultdict(list), legend.classes, problems + clashes
    )
    for summary in summaries:
        _add(catalogue, tree, summary, legend)
    if not tree.single:
        _add_unlabelled(catalogue, tree, {each.image for each in summaries} | damaged)
    return catalogue


def _add(catalogue: Catalogue, tree: Tree, summary: _Summary, legend: Legend) -> None:
    shapes = Shapes(tree.path("", summary.path), legend)
    items = catalogue.splits[folders.place_of(posixpath.dirname(summary.path)).split]
    if summary.image:
        items.append(FileItem(item_name(summary.image), (tree.path("", summary.image),), shapes))
    elif summary.embedded:
        items.append(EmbeddedItem(item_name(summary.path), shapes))
    else:
        reason = "is unpaired: its image is missing, and none is embedded."
        catalogue.problems.append(Problem(shapes.file, reason, fatal=False))


def _add_unlabelled(catalogue: Catalogue, tree: Tree, taken: set[str | None]) -> None:
    """Images beside labelled ones, or in a folder of images, that have no JSON file."""
    beside = {posixpath.dirname(path) for path in taken if path}
    for folder, name in tree.files(*IMAGE_SUFFIXES):
        path, place = posixpath.join(folder, name), folders.place_of(folder)
        if path not in taken and (folder in beside or place.role == "image"):
            item = FileItem(item_name(path), (tree.path(folder, name),))
            catalogue.splits[place.split].append(item)
            if folder in beside:
                reason = "is unpaired: it has no label file, so it is unlabelled."
                catalogue.problems.append(Problem(item.file, reason, fatal=False))


class _Images:
    """Finds a JSON file's image, although `imagePath` goes stale when files are moved."""

    def __init__(self, tree: Tree) -> None:
        self._paths = {posixpath.join(*each) for each in tree.files(*IMAGE_SUFFIXES)}
        self._beside = {path.rpartition(".")[0]: path for path in sorted(self._paths, reverse=True)}
        self._alike = {
            self._key(path): path
            for path in sorted(self._paths, reverse=True)
            if folders.place_of(posixpath.dirname(path)).role in ("image", None)
        }

    def find(self, path: str, stated: str = "") -> str | None:
        stated = posixpath.join(posixpath.dirname(path), stated.replace("\\", "/"))
        stated = posixpath.normpath(stated)
        stem = path.rpartition(".")[0]
        # A copied JSON file still states the original's image, so the one named like it wins.
        if stated in self._paths and (
            stated.rpartition(".")[0] == stem or stem not in self._beside
        ):
            return stated
        return self._beside.get(stem) or self._alike.get(self._key(path))

    @staticmethod
    def _key(path: str) -> tuple[str, str]:
        return folders.place_of(posixpath.dirname(path)).split, item_name(path)
