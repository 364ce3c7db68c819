"""The layouts of well-known data sets. Each reader returns None for a tree that is not its own."""

import collections
import os
import posixpath
import re
from dataclasses import replace

from jaxseg.config import DataConfig
from jaxseg.data import standard_classes
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Catalogue, ClassList, Item
from jaxseg.data.file_items import FileItem, MaskFile
from jaxseg.data.formats import folders
from jaxseg.data.formats.class_lists import find_class_list
from jaxseg.data.formats.folders import File
from jaxseg.data.formats.listing import Tree, read_json, read_lines
from jaxseg.data.problems import Problem, blame


def read_streethazards(tree: Tree, config: DataConfig) -> Catalogue | None:
    lists = list(tree.files(".odgt"))
    if not lists:
        return _streethazards_without_lists(tree, config)
    splits: dict[str, list[Item]] = collections.defaultdict(list)
    for folder, name in lists:
        file, base = tree.path(folder, name), tree.path(folder, "")
        split = folders.place_of(name.rpartition(".")[0]).split
        with blame(file, "a StreetHazards list"):
            for entry in read_json(file):
                image, mask = entry["fpath_img"], entry["fpath_segm"]
                group = folders.place_of(posixpath.dirname(image)).group
                stem = posixpath.splitext(posixpath.basename(image))[0]
                item = FileItem(posixpath.join(group, stem), (base + image,), MaskFile(base + mask))
                splits[split].append(item)
    return Catalogue("streethazards", dict(splits), standard_classes.STREETHAZARDS)


def _streethazards_without_lists(tree: Tree, config: DataConfig) -> Catalogue | None:
    towns = r"(^|/)annotations/(training/t1-3|validation/t4|test/t[56])$"
    if not any(re.search(towns, folder) for folder in tree.folders):
        return None
    catalogue = folders.pair(*folders.sort_files(tree), config)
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
    if any(file.split == "test" and file.group.endswith("berlin") for file in masks):
        masks = [file for file in masks if file.split != "test"]
    catalogue = folders.pair(images, masks, config)
    for split, items in catalogue.splits.items():
        catalogue.splits[split] = [replace(item, name=f"{item.name}_leftImg8bit") for item in items]  # type: ignore[type-var]
    return replace(catalogue, format="cityscapes", classes=classes)


def _by_suffix(tree: Tree, *suffixes: str) -> list[File]:
    found = []
    for folder, name in tree.files(*suffixes):
        place = folders.place_of(re.sub(r"(?i)gtcoarse|_trainvaltest", "", folder))
        stem = name[: -len(suffixes[0])]
        found.append(File(place.split, place.group, stem, (tree.path(folder, name),)))
    return found


def read_voc(tree: Tree, config: DataConfig) -> Catalogue | None:
    roots = [
        folder.rpartition("/")[0]
        for folder in tree.folders
        if posixpath.basename(folder).lower() == "segmentationclass"
    ]
    lowered = {folder.lower(): folder for folder in tree.folders}

    def below(name: str) -> str | None:
        return lowered.get(posixpath.join(roots[-1], name).lower())

    if not roots or (image_folder := below("JPEGImages")) is None:
        return None
    if len({folders.place_of(root).split for root in roots}) > 1:
        return None  # One export for each split, which pairs as plain folders do.
    images, masks = (
        [
            file
            for folder in tree.folders
            if f"{folder}/".startswith(f"{top}/")
            for file in folders.files_in(
                tree, folder, folders.Place(None, UNSPLIT, folder[len(top) + 1 :])
            )
        ]
        for top in (image_folder, below("SegmentationClass") or "")
    )
    catalogue = folders.pair(images, masks, replace(config, allow_unlabelled=True))
    # Most of Pascal VOC's images are labelled for detection only.
    lone = {item.file for item in catalogue.unlabelled()}
    catalogue.problems = [problem for problem in catalogue.problems if problem.file not in lone]
    lists = below("ImageSets/Segmentation")
    if lists is not None:
        split_by_lists(catalogue, tree, lists, config)
    classes = find_class_list(tree)
    if not classes.names and re.search(r"VOC20\d\d", os.path.abspath(tree.path(image_folder, ""))):
        classes = ClassList(standard_classes.VOC_NAMES, colours=standard_classes.VOC_COLOURS[:21])
    return replace(catalogue, format="voc", classes=classes)


def split_by_lists(catalogue: Catalogue, tree: Tree, folder: str, config: DataConfig) -> None:
    """Moves the items that train.txt, val.txt and test.txt in `folder` name into those splits."""
    items = {item.name: item for item in catalogue.items(UNSPLIT)}
    files = {
        folders.SPLIT_WORDS[name.lower()[:-4]]: tree.path(folder, name)
        for name in reversed(tree.folders[folder])  # So that train.txt wins over trainval.txt.
        if name.lower().endswith(".txt") and name.lower()[:-4] in folders.SPLIT_WORDS
    }
    listed: set[str] = set()
    for split in filter(files.__contains__, reversed(SPLITS)):
        chosen = {}
        for line in filter(None, map(str.strip, read_lines(files[split]))):
            if item := _listed_item(line, items):
                if not files[split].lower().endswith("trainval.txt") or item.name not in listed:
                    chosen[item.name] = item
            else:
                reason = f"lists {line!r}, but there is no such image."
                catalogue.problems.append(Problem(files[split], reason, fatal=False))
        if any(item.label_file for item in chosen.values()) and not config.allow_unlabelled:
            reason = "is unpaired: its mask is missing, so it is unlabelled."
            lone = [item.file for item in chosen.values() if not item.label_file]
            catalogue.problems += [Problem(file, reason, fatal=False) for file in lone]
        catalogue.splits[split] = list(chosen.values())
        listed |= chosen.keys()
    rest = [item for name, item in items.items() if name not in listed]
    has_train = bool(catalogue.splits.get("train"))
    catalogue.splits[UNSPLIT] = [item for item in rest if not (has_train and item.label_file)]
    reason = "is in no split's list, so it is not used."
    unused = [item for item in rest if has_train and item.label_file]
    catalogue.problems += [Problem(item.file, reason, fatal=False) for item in unused]


def _listed_item(line: str, items: dict[str, Item]) -> Item | None:
    for text in (line, line.split()[0]):
        folder, _, name = text.replace("\\", "/").rpartition("/")
        group = folders.place_of(folder.lstrip("./")).group
        for stem in (name, posixpath.splitext(name)[0]):
            if item := items.get(posixpath.join(group, stem)) or items.get(stem):
                return item
    return None


def read_cloud_cover(tree: Tree, config: DataConfig) -> Catalogue | None:
    chips = (folder for folder, _ in tree.files("b02.tif", "b08.tif"))
    if not any(re.search(r"(^|/)(train|test)_features/[^/]+$", folder) for folder in chips):
        return None
    catalogue = folders.pair(
        *folders.sort_files(tree), config, lambda file: MaskFile(file, aligned=True)
    )
    classes = find_class_list(tree)
    return replace(
        catalogue,
        format="cloud_cover",
        classes=classes if classes.names else standard_classes.CLOUD_COVER,
    )
