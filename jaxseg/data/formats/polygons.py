"""Rasters whose labels are polygons in GeoJSON, GeoPackage or Shapefile. Needs the `geo` extra."""

import collections
import functools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxseg.config import DataConfig
from jaxseg.data import decoding, geo
from jaxseg.data.catalogue import UNSPLIT, Catalogue
from jaxseg.data.file_items import FileItem
from jaxseg.data.formats import folders
from jaxseg.data.formats.class_lists import find_class_list
from jaxseg.data.formats.folders import File
from jaxseg.data.formats.listing import Tree, read_json
from jaxseg.data.formats.pairing import pair
from jaxseg.data.formats.shapes import Legend, is_background, label_of, make_legend
from jaxseg.data.marks import Marks
from jaxseg.data.pixels import Header, Window
from jaxseg.data.problems import FileError, Problem, blame, check_size
from jaxseg.files import has_tiff_suffix

SUFFIXES = (".geojson", ".gpkg", ".shp")
_CLASS_PROPERTIES = (
    *("class", "class_name", "classname", "label", "category", "classification", "landcover"),
    *("class_id", "label_id", "category_id"),
)
_MOST_GUESSED = 32
_LONGITUDE_LATITUDE = "OGC:CRS84"


@dataclass(frozen=True, eq=False)
class Layer:
    file: str
    crs: str | None
    geometries: np.ndarray
    properties: dict[str, list[Any]]

    @functools.cached_property
    def index(self) -> Any:
        import shapely

        return shapely.STRtree(self.geometries)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        import shapely

        return shapely.total_bounds(self.geometries) if len(self.geometries) else np.zeros(4)

    def crs_on(self, raster_crs: Any) -> Any:
        """GeoJSON is in degrees by its standard, but tools also write the raster's own units."""
        in_degrees = (np.abs(self.bounds) <= (180, 90, 180, 90)).all()
        return raster_crs and (self.crs or (_LONGITUDE_LATITUDE if in_degrees else raster_crs))

    def footprint(self, crs: Any, transform: Any, size: tuple[int, int]) -> Any:
        """The box, in this layer's coordinates, that holds a grid."""
        import shapely
        from rasterio import warp

        xs, ys = transform @ (np.array([0, 0, 1, 1]) * size[1], np.array([0, 1, 0, 1]) * size[0])
        box = (xs.min(), ys.min(), xs.max(), ys.max())
        return shapely.box(*(warp.transform_bounds(crs, self.crs_on(crs), *box) if crs else box))


@dataclass(frozen=True, slots=True, eq=False)
class Polygons:
    layers: tuple[tuple[Layer, list[str]], ...]
    """Each with the label of each of its geometries."""
    legend: Legend

    @property
    def file(self) -> str:
        return self.layers[0][0].file

    def read(self, image: str, header: Header, window: Window | None = None) -> Marks:
        from rasterio import features, warp

        crs, transform, size = _grid(image, header, window)
        check_size(image, size)
        canvas = self.legend.canvas(size)
        for layer, labels in self.layers:
            with blame(layer.file, "polygons"), geo.quietly():
                near = np.sort(layer.index.query(layer.footprint(crs, transform, size)))
                shapes = [each.__geo_interface__ for each in layer.geometries[near]]
                if shapes and crs and crs != layer.crs_on(crs):
                    shapes = warp.transform_geom(layer.crs_on(crs), crs, shapes)
                values = [self.legend.value(labels[index], layer.file) for index in near]
                if shapes:
                    features.rasterize(
                        zip(shapes, values, strict=True), out=canvas, transform=transform
                    )
        return self.legend.marks(canvas)


def _grid(image: str, header: Header, window: Window | None) -> tuple[Any, Any, tuple[int, int]]:
    """An image with no place on the ground has its pixels for coordinates."""
    from rasterio import Affine

    top, left, height, width = window or (0, 0, *header.size)
    if header.grid or has_tiff_suffix(image):  # GDAL also reads a world file.
        crs, transform, _ = geo.grid_of(image, window)
        return crs, transform, (height, width)
    return None, Affine.translation(left, top), (height, width)


def read_polygons(
    tree: Tree, config: DataConfig, files: list[tuple[str, str]], images: list[File]
) -> Catalogue | None:
    """A file named like an image labels that image. Otherwise each labels all that it covers."""
    if not files or not images:
        return None
    geo.require(tree.path(*files[0]), "rasterio", "shapely", "pyogrio")
    vectors = [
        File(*folders.place_of(folder)[1:], name.rpartition(".")[0], (tree.path(folder, name),))
        for folder, name in files
    ]
    layers = {each.paths[0]: _read_layers(each.paths[0]) for each in vectors}
    listed = find_class_list(tree)
    names = config.classes or listed.names
    by_id = {key: names[place] for key, place in listed.values.items() if 0 <= place < len(names)}
    every = [layer for each in layers.values() for layer in each]
    labels = _labels(every, config, by_id, names)
    used = {label: layer.file for layer in every for label in labels[layer]}
    legend, problems = make_legend(used, names, config)

    def polygons(*paths: str) -> Polygons:
        return Polygons(
            tuple((each, labels[each]) for path in paths for each in layers[path]), legend
        )

    by_name = pair(images, vectors, DataConfig(allow_unlabelled=True), polygons)
    paired = len(by_name.labelled())
    if paired and 2 * paired > len(vectors):
        catalogue = by_name
        for item in by_name.labelled():
            assert isinstance(item, FileItem) and isinstance(item.labels, Polygons)
            has_polygons = any(len(layer.geometries) for layer, _ in item.labels.layers)
            if has_polygons and not _covers(item, item.labels):
                reason = f"has no polygon on {item.file}. Check its coordinate system."
                problems.append(Problem(item.labels.file, reason))
    else:
        catalogue = _by_ground(images, vectors, polygons)
    return Catalogue("polygons", catalogue.splits, legend.classes, problems + catalogue.problems)


def _by_ground(
    images: list[File], vectors: list[File], polygons: Callable[..., Polygons]
) -> Catalogue:
    catalogue = Catalogue("polygons", collections.defaultdict(list))
    for image in images:
        paths = [
            each.paths[0]
            for each in vectors
            if UNSPLIT in (each.split, image.split) or each.split == image.split
        ]
        item = FileItem(posixpath.join(image.group, image.stem), image.paths)
        if len(images) > 1 and not _is_on_the_ground(item):
            reason = "has no place on the ground, and no file of polygons is named like it."
            catalogue.problems.append(Problem(item.file, f"is unpaired: it {reason}", False))
        elif paths and _covers(item, labels := polygons(*paths)):
            item = FileItem(item.name, item.files, labels)
        else:
            reason = "is unpaired: it lies outside the polygons' extent, so it is unlabelled."
            catalogue.problems.append(Problem(item.file, reason, fatal=False))
        catalogue.splits[image.split].append(item)
    return catalogue


def _whole_grid(item: FileItem) -> tuple[Any, Any, tuple[int, int]] | None:
    """None for an unreadable image, whose fault is named when it is decoded."""
    try:
        return _grid(item.files[0], decoding.read_header(item.files[0]), None)
    except FileError:
        return None


def _is_on_the_ground(item: FileItem) -> bool:
    return (grid := _whole_grid(item)) is None or not grid[1].is_identity


def _covers(item: FileItem, labels: Polygons) -> bool:
    import shapely

    if (grid := _whole_grid(item)) is None:
        return True
    with blame(labels.file, "polygons"):
        boxes = [(layer.footprint(*grid), shapely.box(*layer.bounds)) for layer, _ in labels.layers]
    return any(footprint.intersects(extent) for footprint, extent in boxes)


def _read_layers(file: str) -> list[Layer]:
    import pyogrio
    import shapely

    with blame(file, "polygons"):
        if file.lower().endswith("json"):
            return [_geojson_layer(file)]
        layers = []
        for name, kind in pyogrio.list_layers(file):
            if kind is not None:
                meta, _, geometries, columns = pyogrio.raw.read(file, layer=name, force_2d=True)
                properties = {
                    key: column.tolist()
                    for key, column in zip(meta["fields"], columns, strict=True)
                }
                layers.append(Layer(file, meta["crs"], shapely.from_wkb(geometries), properties))
        return layers


def _geojson_layer(file: str) -> Layer:
    from shapely.geometry import shape

    content = read_json(file)
    features = content if isinstance(content, list) else content.get("features", [content])
    features = [each for each in features if each["geometry"]]
    crs = None
    if isinstance(content, dict) and (stated := content.get("crs")):
        # Only a code is taken, because GDAL would fetch a name that is a URL.
        code = stated["properties"]["name"].replace("/", ":").rpartition(":")[2]
        crs = _LONGITUDE_LATITUDE if code == "CRS84" else f"EPSG:{int(code)}"
    rows = [each.get("properties") or {} for each in features]
    properties = {
        key: [row.get(key) for row in rows] for key in {key for row in rows for key in row}
    }
    return Layer(
        file, crs, np.array([shape(each["geometry"]) for each in features], object), properties
    )


def _labels(
    layers: list[Layer], config: DataConfig, by_id: dict[int, str], names: tuple[str, ...]
) -> dict[Layer, list[str]]:
    """The label of each geometry. `by_id` has the ids that a class list states."""
    key = _class_property(layers, config)
    if key is None:  # Then each file is a class, if the class list names it, or all are one.
        stems = {layer: posixpath.basename(layer.file).rpartition(".")[0] for layer in layers}
        single = names[-1] if 0 < len(names) <= 2 else "foreground"
        return {
            layer: [stem if stem in names else single] * len(layer.geometries)
            for layer, stem in stems.items()
        }
    values = {layer: _values(layer, key) for layer in layers}
    ids = {value for each in values.values() for value in each if isinstance(value, int)}
    by_id = {0: "background"} | (by_id or _names_by_place(names, ids, layers[0].file))
    return {
        layer: [
            by_id.get(value, f"class_{value}") if isinstance(value, int) else value
            for value in each
        ]
        for layer, each in values.items()
    }


def _values(layer: Layer, key: str) -> list[int | str]:
    values: list[int | str] = []
    for value in layer.properties.get(key, [None] * len(layer.geometries)):
        value = value.get("name") if isinstance(value, dict) else value  # As QuPath writes it.
        if value is None or value != value or not str(value).strip():
            raise FileError(layer.file, f"has a polygon with no {key!r}. Give each one a class.")
        is_id = re.fullmatch(r"-?\d{1,10}(\.0)?", str(value))
        values.append(int(float(value)) if is_id else label_of(value))
    return values


def _names_by_place(names: tuple[str, ...], ids: set[int], file: str) -> dict[int, str]:
    """For a class list with no ids, which may start at 0 or leave that to the background."""
    if not (names and ids):
        return {}
    if set(map(str, ids)) <= set(names):
        return {each: str(each) for each in ids}
    if (0 in ids and max(ids) < len(names)) or is_background(names[0]):
        return dict(enumerate(names))
    if max(ids) >= len(names):
        return dict(enumerate(names, 1))
    raise FileError(
        file,
        f"has class ids from {min(ids)} to {max(ids)}, which leaves open whether {names[0]!r} is 0 "
        f"or 1. Write each id before its name in classes.txt, as in `1 {names[0]}`.",
    )


def _class_property(layers: list[Layer], config: DataConfig) -> str | None:
    keys = sorted({key for layer in layers for key in layer.properties})
    if config.label_property == "all-one-class":
        return None
    if config.label_property in keys:
        return config.label_property
    if config.label_property is None:
        lowered = {key.lower(): key for key in keys if key.lower() not in ("id", "fid")}
        if key := next((lowered[key] for key in _CLASS_PROPERTIES if key in lowered), None):
            return key
        if not lowered:
            return None
        key, *others = lowered.values()
        values = [str(value) for layer in layers for value in layer.properties.get(key, ())]
        if not others and len(set(values)) <= min(_MOST_GUESSED, max(1, len(values) - 1)):
            return key
    raise FileError(
        layers[0].file,
        f"does not say which property is the class; it has: {', '.join(keys[:20])}. Pass "
        "--config.data.label_property=NAME, or =all-one-class if polygons are all of one class.",
    )
