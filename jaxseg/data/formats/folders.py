"""Tells images, masks and splits apart by the names that people give files and folders."""

import collections
import functools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from jaxseg.data.catalogue import UNSPLIT
from jaxseg.data.file_items import BAND_FILE
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
_IMAGE_WORDS = {
    *("image", "img", "original", "input", "photo", "frame", "rgb", "feature", "jpegimage"),
    *("leftimg8bit", "sat", "raw", "picture", "imagery", "source", "x"),
}
_MASK_WORDS = {
    *("mask", "msk", "label", "lbl", "annotation", "ann", "anno", "annot", "gt", "groundtruth"),
    *("truth", "seg", "segmentation", "segmentationclass", "semantic", "target", "trimap"),
    *("gtfine", "labelid", "manual", "segmented", "y"),
}
_OTHER_WORDS = {
    *("overlay", "visualization", "visualisation", "vis", "viz", "preview", "thumbnail"),
    *("prediction", "depth", "instance", "segmentationobject", "segmentationclassvisualization"),
    "segmentationobjectvisualization",
}
_FILLER = {"dir", "data", "set", "folder", "ground", "png", "jpg", "tif", "tiff", "map"}
_FOR_THE_EYE = re.compile(r"(^|[/_])(colou?r(ed)?s?|human)($|[/_])")
_MASK_AFFIX = "mask|label|labels|lbl|seg|segmentation|gt|ann|anno|annotation|labelids"
_MASK_NAME = re.compile(rf"^(?:{_MASK_AFFIX})(?:[_\-. ]|(?=\d)|$)|[_\-. ](?:{_MASK_AFFIX})$")
_ANY_AFFIX = f"{_MASK_AFFIX}|image|img|sat|rgb|raw|input|frame|leftimg8bit"
_AFFIXES = re.compile(
    rf"^(?:{_ANY_AFFIX})(?:[_\-. ]|(?=\d)|$)"
    rf"|(?:[_\-. ](?:{_ANY_AFFIX}|l|m|p|png|jpe?g|tiff?|training|test|manual1|semantic))+$"
)


class Place(NamedTuple):
    role: str | None
    """`image`, `mask`, `other` or None."""
    split: str
    group: str
    """The folder's path without the parts that tell role and split."""


@dataclass(slots=True, eq=False)  # Hashed by identity, which makes pairing a million quick.
class File:
    split: str
    group: str
    stem: str
    paths: tuple[str, ...]


address: Callable[[File], tuple[str, str, str]] = operator.attrgetter("split", "group", "stem")


@functools.lru_cache(maxsize=4096)
def _read_part(part: str) -> tuple[str | None, str | None, str]:
    """The role and split that a folder's name tells, and what is left of the name."""
    splits = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))
    glued = re.fullmatch(
        rf"({splits})(annot|images?|masks?|labels?|set|data|\d{{4}})", part.lower()
    )
    words = list(glued.groups()) if glued else re.split(r"[_\-. ]+", part.lower())
    if task := re.fullmatch(r"(images|labels)(tr|ts)", part.lower()):  # As nnU-Net names them.
        words = [task[1], {"tr": "train", "ts": "test"}[task[2]]]
    words = [re.sub(r"(?<=^train)\d{4}$|(?<=^val)\d{4}$|(?<=^test)\d{4}$", "", w) for w in words]
    singular = [word.removesuffix("s") for word in words]
    roles = (("other", _OTHER_WORDS), ("mask", _MASK_WORDS), ("image", _IMAGE_WORDS))
    role = next((role for role, known in roles if known.intersection(singular)), None)
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
    if role is None and split is None:
        return None, None, part
    known = (SPLIT_WORDS, _FILLER, _IMAGE_WORDS, _MASK_WORDS)
    rest = [
        word
        for word, single in zip(words, singular, strict=True)
        if not any(word in each or single in each for each in known)
    ]
    return role, split, "" if glued else "_".join(rest)


def place_of(folder: str) -> Place:
    role, split, group = None, UNSPLIT, []
    for part in filter(None, folder.split("/")):
        part_role, part_split, rest = _read_part(part)
        # Below images/ or masks/, a name such as `raw_day`, `test_site` or `y` is only a group.
        if role is not None and (rest or len(part) == 1):
            part_role, part_split, rest = None, None, part
        role, split = part_role or role, part_split or split
        if rest:
            group.append(rest)
    return Place(role, split, "/".join(group))


def images_in(tree: Tree, folder: str) -> list[tuple[str, tuple[str, ...]]]:
    """The stem and files of each image in a folder. The stem is empty if they are its bands."""
    names = [name for name in tree.folders[folder] if name.lower().endswith(IMAGE_SUFFIXES)]
    if _are_bands(names):
        names.sort(key=_band_order)
        return [("", tuple(tree.path(folder, name) for name in names))]
    prefix = tree.path(folder, "")
    return [(name.rpartition(".")[0], (prefix + name,)) for name in names]


def _are_bands(names: list[str]) -> bool:
    if not 2 <= len(names) <= 16 or not all(matches := list(map(BAND_FILE.fullmatch, names))):
        return False
    prefixes = {match.string[: match.start(1)] for match in matches if match}
    bands = {match[1].lower() for match in matches if match}
    return len(prefixes) == 1 and len(bands) == len(names)


def _band_order(name: str) -> tuple[float, str]:
    band = BAND_FILE.fullmatch(name)[1].lower()  # type: ignore[index]
    by_wavelength = {"blue": 2, "green": 3, "red": 4, "nir": 8, "b8a": 8.5}
    return by_wavelength.get(band) or (int(band[1:]) if band[1:].isdigit() else 11), band


def files_in(tree: Tree, folder: str, place: Place) -> Iterator[File]:
    for stem, paths in images_in(tree, folder):
        if stem:
            yield File(place.split, place.group, stem, paths)
        else:
            group, _, stem = place.group.rpartition("/")
            yield File(place.split, group, stem or tree.name, paths)


def sort_files(tree: Tree) -> tuple[list[File], list[File]]:
    """Tells images from masks, by their folders or else by their own names."""
    places = {folder: place_of(folder) for folder in tree.folders}
    found: dict[str | None, list[File]] = collections.defaultdict(list)
    for folder, place in places.items():
        found[place.role].extend(files_in(tree, folder, place))
    images, masks, loose = found["image"], found["mask"], found[None]
    masks = _without_pictures(masks, images or loose)
    if masks and images:
        labelled = {file.split for file in images}
        return images + [file for file in loose if file.split not in {*labelled, UNSPLIT}], masks
    if masks and loose:
        return _beside_masks(loose, masks), masks
    mixed = images + loose + masks
    if masks := [file for file in mixed if _MASK_NAME.search(file.stem.lower())]:
        return [file for file in mixed if not _MASK_NAME.search(file.stem.lower())], masks
    photos = {address(file) for file in mixed if file.paths[0].lower().endswith((".jpg", ".jpeg"))}
    is_mask = [address(file) in photos and file.paths[0].lower().endswith(".png") for file in mixed]
    return (
        [file for file, mask in zip(mixed, is_mask, strict=True) if not mask],
        [file for file, mask in zip(mixed, is_mask, strict=True) if mask],
    )


def _without_pictures(masks: list[File], images: list[File]) -> list[File]:
    """Passes over a folder such as `masks_color`, if it only shows what other masks hold."""
    groups = {mask.group for mask in masks} - {image.group for image in images}
    pictures = set(filter(_FOR_THE_EYE.search, groups))
    return [mask for mask in masks if mask.group not in pictures] or masks


def _beside_masks(loose: list[File], masks: list[File]) -> list[File]:
    """With no image folder by name, images are in whichever folders share names with masks."""
    stems = {bare_stem(mask.stem) for mask in masks}
    groups = {file.group for file in loose if bare_stem(file.stem) in stems}
    return [file for file in loose if file.group in groups] or loose


def bare_stem(stem: str) -> str:
    """Without parts such as `img_` and `_mask`, which differ between an image and its mask."""
    return _AFFIXES.sub("", stem.lower())
