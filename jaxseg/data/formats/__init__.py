"""Recognises a data set's format, and lists what it holds."""

import collections
import os
import posixpath
from dataclasses import replace
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import UNSPLIT, Catalogue
from jaxseg.data.formats import arrays, benchmarks, folders, patterns, polygons, records, tfds
from jaxseg.data.formats.class_lists import CLASS_FILES, find_class_list
from jaxseg.data.formats.coco import read_coco
from jaxseg.data.formats.labelme import read_labelme
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, list_tree, read_json, read_limited
from jaxseg.data.formats.shapes import case_clashes
from jaxseg.data.problems import FileError
from jaxseg.errors import UserError

_ANNOTATIONS = (".json", *polygons.SUFFIXES)
_TELLING_KEYS = ("shapes", "images", "annotations", "type", "features")
_BENCHMARKS = (
    benchmarks.read_streethazards,
    benchmarks.read_cityscapes,
    benchmarks.read_voc,
    benchmarks.read_cloud_cover,
)


def open_catalogue(config: DataConfig, source: Any = None) -> Catalogue:
    if source is not None:
        return arrays.read_source(source, config)
    if not config.path:
        raise UserError("No data was given. Pass --data PATH.")
    path = os.fspath(config.path)
    if path.startswith("tfds:"):
        return tfds.open_tfds(path.removeprefix("tfds:"), config)
    tree = list_tree(path)
    catalogue = _read_file(tree, config) if tree.single else _read_folder(tree, config)
    if not catalogue.classes.drawn:
        names = catalogue.classes.names
        catalogue.problems += case_clashes(names, dict.fromkeys(names, path), fatal=False)
    _make_names_unique(catalogue)
    return catalogue


def _read_file(tree: Tree, config: DataConfig) -> Catalogue:
    name = tree.single or ""
    if name.lower().endswith(".odgt"):
        return benchmarks.read_streethazards(tree, config) or Catalogue("streethazards", {})
    if name.lower().endswith(IMAGE_SUFFIXES):
        around = list_tree(tree.root)
        catalogue = _read_folder(around, config)
        items = [item for item in catalogue.items() if item.file == around.path("", name)]
        return replace(catalogue, splits={UNSPLIT: items}, problems=[])
    if name.lower().endswith(_ANNOTATIONS):
        root, path = tree.root, name
        if folders.place_of(tree.name).role == "mask":  # Such as COCO's annotations folder.
            root = posixpath.dirname(root if "://" in root else os.path.abspath(root))
            path = f"{tree.name}/{name}"
        return _read_folder(list_tree(root), replace(config, masks=path))
    catalogue = records.read_records(tree, config, [("", name)])
    return replace(
        catalogue, classes=catalogue.classes if catalogue.classes.names else find_class_list(tree)
    )


def _read_folder(tree: Tree, config: DataConfig) -> Catalogue:
    if config.masks and config.masks.lower().endswith(_ANNOTATIONS):
        return _read_chosen_annotations(tree, config, config.masks)
    if config.images or config.masks:
        images, masks = _chosen_files(tree, config)
    else:
        if tfds.INFO in tree.folders[""] and "features.json" in tree.folders[""]:
            return tfds.read_tfds(tree, config)
        for read in _BENCHMARKS:
            if catalogue := read(tree, config):
                return catalogue
        images, masks = folders.sort_files(tree)
    catalogue = folders.pair(images, masks, config)
    # Masks win, unless they are a few exports beside the annotations that they were made from.
    if not config.masks and 2 * len(catalogue.labelled()) <= len(images):
        files = [each for each in tree.files(*_ANNOTATIONS) if each[1].lower() not in CLASS_FILES]
        drawn = _read_annotations(tree, config, files, images, required=not catalogue.labelled())
        if drawn and len(drawn.labelled()) >= len(catalogue.labelled()):
            return drawn
    if "" in tree.folders and list(catalogue.splits) == [UNSPLIT]:
        _split_by_lists(catalogue, tree, config)
    catalogue = _with_records(catalogue, tree, config)
    return (
        catalogue if catalogue.classes.names else replace(catalogue, classes=find_class_list(tree))
    )


def _chosen_files(tree: Tree, config: DataConfig) -> tuple[list[folders.File], list[folders.File]]:
    images, masks = ([], []) if config.images and config.masks else folders.sort_files(tree)
    masks = patterns.matching(tree, config.masks, "masks") if config.masks else masks
    images = patterns.matching(tree, config.images, "images") if config.images else images
    if config.masks:
        taken = {mask.paths for mask in masks}
        return [image for image in images if image.paths not in taken], masks
    taken = {image.paths for image in images}
    return images, [mask for mask in masks if mask.paths not in taken]


def _read_chosen_annotations(tree: Tree, config: DataConfig, pattern: str) -> Catalogue:
    files = patterns.annotation_files(tree, pattern, _ANNOTATIONS)
    images = (
        patterns.matching(tree, config.images, "images")
        if config.images
        else folders.sort_files(tree)[0]
    )
    chosen = replace(tree, single=files[0][1] if len(files) == 1 else None)
    catalogue = _read_annotations(chosen, config, files, images, required=True)
    if catalogue is None:
        raise FileError(
            tree.path(*files[0]), "holds no COCO, labelme or GeoJSON labels for the images."
        )
    return catalogue


def _read_annotations(
    tree: Tree,
    config: DataConfig,
    files: list[tuple[str, str]],
    images: list[folders.File],
    *,
    required: bool,
) -> Catalogue | None:
    """Tells the format from the first file that has one."""
    if config.images:
        kept = {path for image in images for path in image.paths}
        names = {
            folder: [
                n
                for n in names
                if not n.lower().endswith(IMAGE_SUFFIXES) or tree.path(folder, n) in kept
            ]
            for folder, names in tree.folders.items()
        }
        tree = replace(tree, folders=names)
    vectors = [each for each in files if each[1].lower().endswith(polygons.SUFFIXES)]
    documents = [each for each in files if each[1].lower().endswith(".json")]
    fault = None
    for each in documents:
        try:
            keys = _keys(tree.path(*each))
        except FileError as error:
            fault = fault or error
            continue
        if "shapes" in keys and (labelme := read_labelme(tree, config, documents)):
            return labelme
        if {"images", "annotations"} <= keys and (coco := read_coco(tree, config, documents)):
            return coco
        if {"type", "features"} <= keys:
            vectors.append(each)
    if fault and required and not vectors:
        return Catalogue("JSON", {}, problems=[fault.problem])
    return polygons.read_polygons(tree, config, vectors, images)


def _keys(file: str) -> set[str]:
    """The keys that tell JSON formats apart. A large file is searched, to parse it just once."""
    content = read_limited(file, "JSON")
    if len(content) > 2**20:
        return {key for key in _TELLING_KEYS if f'"{key}"'.encode() in content}
    parsed = read_json(file)
    return set(parsed) if isinstance(parsed, dict) else set()


def _split_by_lists(catalogue: Catalogue, tree: Tree, config: DataConfig) -> None:
    for folder, name in tree.files("train.txt", "val.txt"):
        if name.lower() in ("train.txt", "val.txt"):
            benchmarks.split_by_lists(catalogue, tree, folder, config)
            return


def _with_records(catalogue: Catalogue, tree: Tree, config: DataConfig) -> Catalogue:
    """Records serve the splits that folders do not."""
    files = [
        (folder, name)
        for folder, names in tree.folders.items()
        for name in names
        if not name.endswith(IMAGE_SUFFIXES) and records.record_kind(name)
    ]
    if not files or config.masks or catalogue.labelled(UNSPLIT, "train"):
        return catalogue
    stored = records.read_records(tree, config, files)
    own = {split: items for split, items in catalogue.splits.items() if catalogue.labelled(split)}
    return replace(
        stored,
        splits=dict(stored.splits) | own,
        problems=stored.problems + catalogue.problems * bool(own),
    )


def _make_names_unique(catalogue: Catalogue) -> None:
    """Such as a.jpg and a.png, each with a label file of its own."""
    for items in catalogue.splits.values():
        if len({item.name for item in items}) < len(items):
            uses: collections.Counter[str] = collections.Counter()
            for index, item in enumerate(items):
                uses[item.name] += 1
                if uses[item.name] > 1:
                    items[index] = replace(item, name=f"{item.name}~{uses[item.name]}")  # type: ignore[type-var]
