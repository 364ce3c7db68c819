"""Recognises a data set's format, and lists what it holds."""

import collections
import contextlib
import gc
import os
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import UNSPLIT, Catalogue
from jaxseg.data.formats import annotations, arrays, benchmarks, folders, patterns, records, tfds
from jaxseg.data.formats.class_lists import find_class_list
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, list_tree
from jaxseg.data.formats.pairing import pair
from jaxseg.data.formats.shapes import case_clashes
from jaxseg.data.formats.split_lists import split_by_lists
from jaxseg.errors import UserError

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")
_BENCHMARKS = (
    benchmarks.read_ade20k,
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
    with _collector_paused():
        tree = list_tree(path)
        catalogue = _read_file(tree, config) if tree.single else _read_folder(tree, config)
    if not catalogue.classes.drawn:
        names, file = catalogue.classes.names, catalogue.classes.file or path
        catalogue.problems += case_clashes(names, dict.fromkeys(names, file), fatal=False)
    _make_names_unique(catalogue)
    return catalogue


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Python would search the growing lists for cycles again and again, which doubles the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _read_file(tree: Tree, config: DataConfig) -> Catalogue:
    name = tree.single or ""
    if name.lower().endswith(_ARCHIVES):
        raise UserError(f"{tree.path('', name)} is an archive. Unpack it, and pass the folder.")
    if name.lower().endswith(".odgt"):
        return benchmarks.read_streethazards(tree, config) or Catalogue("streethazards", {})
    if name.lower().endswith(IMAGE_SUFFIXES):
        around = list_tree(tree.root)
        catalogue = _read_folder(around, config)
        items = [item for item in catalogue.items() if item.file == around.path("", name)]
        return replace(catalogue, splits={UNSPLIT: items}, problems=[])
    if name.lower().endswith(annotations.SUFFIXES):
        root, path = tree.root, name
        if folders.place_of(tree.name).role == "mask":  # Such as COCO's annotations folder.
            root = posixpath.dirname(root if "://" in root else os.path.abspath(root))
            path = f"{tree.name}/{name}"
        return _read_folder(list_tree(root), replace(config, masks=path))
    catalogue = records.read_records(tree, config, [("", name)])
    if not (catalogue.items() or records.record_kind(name)):
        reason = "is no image, annotation file or TFRecord. Pass the data set's folder."
        raise UserError(f"{tree.path('', name)} {reason}")
    return _with_class_list(catalogue, tree)


def _read_folder(tree: Tree, config: DataConfig) -> Catalogue:
    if config.masks and config.masks.lower().endswith(annotations.SUFFIXES):
        return annotations.read_chosen(tree, config, config.masks)
    if config.images or config.masks:
        images, masks = _chosen_files(tree, config)
    else:
        if tfds.INFO in tree.folders[""] and "features.json" in tree.folders[""]:
            return tfds.read_tfds(tree, config)
        for read in _BENCHMARKS:
            if catalogue := read(tree, config):
                return catalogue
        images, masks = folders.sort_files(tree)
    catalogue = pair(images, masks, config)
    # Masks win, unless they are a few exports beside the annotations that they were made from.
    if not config.masks and 2 * len(catalogue.labelled()) <= len(images):
        drawn = annotations.read_found(tree, config, images, required=not catalogue.labelled())
        if drawn and len(drawn.labelled()) >= len(catalogue.labelled()):
            return drawn
    if list(catalogue.splits) == [UNSPLIT] and (lists := _folder_of_lists(tree)) is not None:
        split_by_lists(catalogue, tree, lists, config)
    catalogue = _with_records(catalogue, tree, config)
    if not catalogue.labelled():
        catalogue.advice = annotations.advice_on_unread(tree) or catalogue.advice
    return _with_class_list(catalogue, tree)


def _with_class_list(catalogue: Catalogue, tree: Tree) -> Catalogue:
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


def _folder_of_lists(tree: Tree) -> str | None:
    lists = ("train.txt", "trainval.txt", "val.txt")
    return next((folder for folder, name in tree.files(*lists) if name.lower() in lists), None)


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
    problems = [*stored.problems, *(catalogue.problems if own else ())]
    return replace(stored, splits=dict(stored.splits) | own, problems=problems)


def _make_names_unique(catalogue: Catalogue) -> None:
    """Such as a.jpg and a.png, each with a label file of its own."""
    for items in catalogue.splits.values():
        if len({item.name for item in items}) < len(items):
            uses: collections.Counter[str] = collections.Counter()
            for index, item in enumerate(items):
                uses[item.name] += 1
                if uses[item.name] > 1:
                    items[index] = item.renamed(f"{item.name}~{uses[item.name]}")
