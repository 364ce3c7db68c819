"""The layouts of well-known data sets. Each reader returns None for a tree that is not its own."""

import collections
import json
import os
import posixpath
import re
from dataclasses import replace

from jaxseg.config import DataConfig
from jaxseg.data import standard_classes
from jaxseg.data.catalogue import UNSPLIT, Catalogue, ClassList, Item
from jaxseg.data.example import IGNORE
from jaxseg.data.file_items import FileItem, MaskFile
from jaxseg.data.formats import folders
from jaxseg.data.formats.class_lists import find_class_list, read_class_list
from jaxseg.data.formats.folders import File
from jaxseg.data.formats.listing import Tree, read_lines
from jaxseg.data.formats.pairing import pair
from jaxseg.data.formats.split_lists import split_by_lists
from jaxseg.data.problems import blame

_CITYSCAPES_TEST = ("berlin", "bielefeld", "bonn", "leverkusen", "mainz", "munich")


def read_streethazards(tree: Tree, config: DataConfig) -> Catalogue | None:
    lists = list(tree.files(".odgt"))
    if not lists:
        return _streethazards_without_lists(tree, config)
    splits: dict[str, list[Item]] = collections.defaultdict(list)
    for folder, name in lists:
        file, base = tree.path(folder, name), tree.path(folder, "")
        split = folders.place_of(name.rpartition(".")[0]).split
        with blame(file, "a StreetHazards list"):
            for entry in _odgt_entries(file):
                image, mask = (entry[key].replace("\\", "/") for key in ("fpath_img", "fpath_segm"))
                group = folders.place_of(posixpath.dirname(image)).group
                stem = posixpath.splitext(posixpath.basename(image))[0]
                item = FileItem(posixpath.join(group, stem), (base + image,), MaskFile(base + mask))
                splits[split].append(item)
    return Catalogue("streethazards", dict(splits), standard_classes.STREETHAZARDS)


def _odgt_entries(file: str) -> list[dict[str, str]]:
    """StreetHazards' own lists are one array, while the format has an object on each line."""
    lines = [line.strip() for line in read_lines(file) if line.strip()]
    is_array = lines and lines[0].startswith("[")
    return json.loads("".join(lines)) if is_array else list(map(json.loads, lines))


def _streethazards_without_lists(tree: Tree, config: DataConfig) -> Catalogue | None:
    towns = r"(^|/)annotations/(training/t1-3|validation/t4|test/t[56])$"
    if not any(re.search(towns, folder) for folder in tree.folders):
        return None
    catalogue = pair(*folders.sort_files(tree), config)
    return replace(catalogue, format="streethazards", classes=standard_classes.STREETHAZARDS)


def read_cityscapes(tree: Tree, config: DataConfig) -> Catalogue | None:
    images = _by_suffix(tree, "_leftimg8bit.png", "_leftimg8bit.jpg")
    if not images:
        return None
    classes = standard_classes.CITYSCAPES
    for kind in ("gtfine_labelids", "gtfine_labeltrainids", "gtcoarse_labelids"):
        if masks := _by_suffix(tree, f"_{kind}.png"):
            break
    else:
        return None
    if "train" in kind:
        classes = replace(classes, values={index: index for index in range(len(classes.names))})
    # The published test masks mark only the ego vehicle and the border, so they are no labels.
    masks = [
        file
        for file in masks
        if not (file.split == "test" and file.stem.startswith(_CITYSCAPES_TEST))
    ]
    catalogue = pair(images, masks, config)
    for split, items in catalogue.splits.items():
        catalogue.splits[split] = [item.renamed(f"{item.name}_leftImg8bit") for item in items]
    return replace(catalogue, format="cityscapes", classes=classes)


def _by_suffix(tree: Tree, *suffixes: str) -> list[File]:
    found = []
    for folder, name in tree.files(*suffixes):
        place = folders.place_of(re.sub(r"(?i)gtcoarse|_trainvaltest", "", folder))
        stem = name[: -len(suffixes[0])]
        found.append(File(place.split, place.group, stem, (tree.path(folder, name),)))
    return found


def read_voc(tree: Tree, config: DataConfig) -> Catalogue | None:
    """Several trees, such as VOC2007 and VOC2012 or one export for each task, are one data set."""
    lowered = {folder.lower(): folder for folder in tree.folders}
    roots = [
        posixpath.dirname(folder)
        for folder in tree.folders
        if posixpath.basename(folder).lower() == "segmentationclass"
        and posixpath.join(posixpath.dirname(folder), "jpegimages").lower() in lowered
    ]
    if not roots:
        return None
    classes = find_class_list(tree)
    if not classes.names and re.search(r"VOC20\d\d", os.path.abspath(tree.path("", roots[0]))):
        classes = ClassList(standard_classes.VOC_NAMES, colours=standard_classes.VOC_COLOURS[:21])
    catalogue = Catalogue("voc", collections.defaultdict(list), classes)
    for root in roots:
        part = _voc_tree(tree, root, lowered, config)
        place = folders.place_of(root if len(roots) > 1 else "")
        catalogue.problems += part.problems
        for split, items in part.splits.items():
            catalogue.splits[place.split if split == UNSPLIT else split] += [
                item.renamed(posixpath.join(place.group, item.name)) for item in items
            ]
    return catalogue


def _voc_tree(tree: Tree, root: str, lowered: dict[str, str], config: DataConfig) -> Catalogue:
    def below(name: str) -> str | None:
        return lowered.get(posixpath.join(root, name).lower())

    def files(top: str) -> list[File]:
        inside = (folder for folder in tree.folders if f"{folder}/".startswith(f"{top}/"))
        places = {each: folders.Place(None, UNSPLIT, each[len(top) + 1 :]) for each in inside}
        return [file for each in places.items() for file in folders.files_in(tree, *each)]

    images, masks = (files(below(name) or "") for name in ("JPEGImages", "SegmentationClass"))
    catalogue = pair(images, masks, replace(config, allow_unlabelled=True))
    # Most of Pascal VOC's images are labelled for detection only.
    lone = {item.file for item in catalogue.unlabelled()}
    catalogue.problems = [problem for problem in catalogue.problems if problem.file not in lone]
    if (lists := below("ImageSets/Segmentation")) is not None:
        split_by_lists(catalogue, tree, lists, config)
    return catalogue


def read_ade20k(tree: Tree, config: DataConfig) -> Catalogue | None:
    """The scene-parsing benchmark, whose list starts at 1 because 0 is left unlabelled."""
    if (listed := next(tree.files("objectinfo150.txt"), None)) is None:
        return None
    classes = read_class_list(tree.path(*listed))
    catalogue = pair(*folders.sort_files(tree), config)
    classes = replace(classes, values={0: IGNORE} | classes.values)
    return replace(catalogue, format="ade20k", classes=classes)


def read_cloud_cover(tree: Tree, config: DataConfig) -> Catalogue | None:
    chips = (folder for folder, _ in tree.files("b02.tif", "b08.tif"))
    if not any(re.search(r"(^|/)(train|test)_features/[^/]+$", folder) for folder in chips):
        return None
    catalogue = pair(*folders.sort_files(tree), config, lambda file: MaskFile(file, aligned=True))
    classes = find_class_list(tree)
    return replace(
        catalogue,
        format="cloud_cover",
        classes=classes if classes.names else standard_classes.CLOUD_COVER,
    )
