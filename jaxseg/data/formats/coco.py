"""COCO JSON: both kinds of RLE, and polygons as pycocotools fills them."""

import collections
import posixpath
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import UNSPLIT, Catalogue
from jaxseg.data.file_items import FileItem, line_up
from jaxseg.data.formats.folders import place_of
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, Tree, one_spelling, read_json
from jaxseg.data.formats.shapes import Legend, drawn_size, item_name, label_of, make_legend
from jaxseg.data.marks import Marks
from jaxseg.data.pixels import Header, Window
from jaxseg.data.problems import FileError, Problem, blame, check_size
from jaxseg.files import path_endings

_KIND = "COCO JSON"
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_")

Runs = Int[np.ndarray, " runs"]
"""The lengths of stretches outside and inside an object, in turn."""


@dataclass(frozen=True, slots=True, eq=False)
class Annotations:
    file: str
    size: tuple[int, int] | None
    segments: list[tuple[str, Any]]
    """Each one's label and segmentation. Later ones are drawn over earlier ones."""
    legend: Legend

    def read(self, image: str, header: Header, window: Window | None = None) -> Marks:
        size = drawn_size(self.size, header, self.file)
        check_size(self.file, size)
        canvas = self.legend.canvas(size[::-1])  # COCO's runs go down the columns.
        with blame(self.file, _KIND):
            for label, segmentation in self.segments:
                value = self.legend.value(label, self.file)
                _paint(canvas.reshape(-1), _runs(segmentation, size), value)
        return line_up(self.legend.marks(canvas.T), header, self.file).crop(window)


def _paint(pixels: np.ndarray, runs: Runs, value: int) -> None:
    """Touches only the stretch from the object's first pixel to its last."""
    inner = runs[1 : len(runs) // 2 * 2]
    covered = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
    np.copyto(pixels[runs[0] : runs[0] + len(covered)], value, where=covered)


def _runs(segmentation: Any, size: tuple[int, int]) -> Runs:
    if not segmentation:
        raise ValueError("an annotation has no segmentation, and a box is not enough")
    if isinstance(segmentation, list):
        return _polygon_runs(segmentation, size)
    counts = segmentation["counts"]
    runs = _compressed_runs(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    stated = tuple(map(int, segmentation["size"]))
    pixels = size[0] * size[1]
    if stated != size or runs.min() < 0 or runs.max() > pixels or runs.sum() != pixels:
        raise ValueError("a run-length mask does not have the image's size")
    return runs


def _polygon_runs(segmentation: list[Any], size: tuple[int, int]) -> Runs:
    from pycocotools import mask as coco

    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    outlines = [np.ravel(polygon).astype(float) for polygon in polygons]
    # pycocotools would trust such a point, and fill the memory for it.
    if not all((np.abs(each) < 4 * max(size) + 1000).all() for each in outlines):
        raise ValueError("a polygon lies impossibly far from the image")
    if not (polygons := [each.tolist() for each in outlines if len(each) >= 6]):
        return np.array([size[0] * size[1]])
    return _compressed_runs(coco.merge(coco.frPyObjects(polygons, *size))["counts"].decode())


def _compressed_runs(text: str) -> Runs:
    """Five bits to a character; from the fourth on, a run is relative to the last but one."""
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((codes & 31) << shifts, starts)
    runs -= (codes[ends] >> 4 & 1) << shifts[ends] + 5
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def read_coco(tree: Tree, config: DataConfig, files: list[tuple[str, str]]) -> Catalogue | None:
    """`files` are the folder and name of each JSON file that may be COCO's."""
    instances = [each for each in files if each[1].startswith("instances_")]
    chosen = instances or [each for each in files if not each[1].startswith(_OTHER_TASKS)]
    documents, problems = {}, []
    for folder, name in chosen:
        try:
            content = read_json(tree.path(folder, name))
            if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
                documents[posixpath.join(folder, name)] = content
        except FileError as error:
            problems.append(error.problem)
    if not documents:
        return Catalogue("coco", {}, problems=problems) if problems else None
    categories: dict[str, str] = {}
    for path, content in documents.items():
        with blame(file := tree.path("", path), _KIND):
            categories |= dict.fromkeys(_category_names(content), file)
    legend, clashes = make_legend(categories, list(categories), config)
    catalogue = Catalogue("coco", collections.defaultdict(list), legend.classes, problems + clashes)
    by_ending = collections.defaultdict(list)
    for image in (posixpath.join(*each) for each in tree.files(*IMAGE_SUFFIXES)):
        for ending in _endings(image):
            by_ending[ending].append(image)
    taken: dict[tuple[str, str], str] = {}
    for path, content in documents.items():
        with blame(tree.path("", path), _KIND):
            _add(catalogue, tree, path, content, legend, by_ending, taken)
    if not tree.single:
        _add_unlabelled(catalogue, tree, {image for _, image in taken})
    return catalogue


def _category_names(content: dict[str, Any]) -> list[str]:
    """In id order, without the project's name, which Roboflow lists as the parent of the rest."""
    ordered = sorted(content["categories"], key=lambda each: int(each["id"]))
    parents = {each.get("supercategory") for each in ordered[1:]}
    if ordered and ordered[0].get("supercategory") == "none" and parents == {ordered[0]["name"]}:
        used = {str(each.get("category_id")) for each in content["annotations"]}
        ordered = ordered if str(ordered[0]["id"]) in used else ordered[1:]
    return [label_of(each["name"]) for each in ordered]


def _add(
    catalogue: Catalogue,
    tree: Tree,
    path: str,
    content: dict[str, Any],
    legend: Legend,
    by_ending: dict[str, list[str]],
    taken: dict[tuple[str, str], str],
) -> None:
    file, (folder, _, name) = tree.path("", path), path.rpartition("/")
    stated_split = place_of(name).split
    stated_split = place_of(folder).split if stated_split == UNSPLIT else stated_split
    names = {str(each["id"]): label_of(each["name"]) for each in content["categories"]}
    segments = collections.defaultdict(list)
    for each in content["annotations"]:
        label = names.get(str(each.get("category_id")), f"category {each.get('category_id')}")
        segments[str(each["image_id"])].append((label, each.get("segmentation")))
    for entry in content["images"]:
        stated = entry["file_name"].replace("\\", "/")
        image = _locate(stated, path, stated_split, by_ending, file)
        if image is None:
            reason = f"is unpaired: {file} lists it, but the image is missing."
            catalogue.problems.append(Problem(stated, reason, fatal=False))
            continue
        split = (
            stated_split if stated_split != UNSPLIT else place_of(posixpath.dirname(image)).split
        )
        if (split, image) in taken:
            raise FileError(
                file,
                f"labels {stated}, as {taken[split, image]} does already. "
                "Choose one file with --config.data.masks=FILE.",
            )
        taken[split, image] = file
        size = (int(entry["height"]), int(entry["width"])) if entry.get("height") else None
        labels = Annotations(f"{file} ({stated})", size, segments[str(entry["id"])], legend)
        catalogue.splits[split].append(FileItem(item_name(image), (tree.path("", image),), labels))


def _endings(path: str) -> list[str]:
    """From the whole path down to the file's name, with accents as every system spells them."""
    return path_endings(one_spelling(path))


def _locate(
    stated: str, path: str, split: str, by_ending: dict[str, list[str]], file: str
) -> str | None:
    """The image that the JSON file at `path` means, although stated folders are often stale."""
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), stated))
    if beside in by_ending.get(beside, ()):
        return beside
    candidates = next((by_ending[each] for each in _endings(stated) if each in by_ending), [])
    if len(candidates) < 2:
        return candidates[0] if candidates else None

    def fit(image: str) -> tuple[bool, ...]:
        place = place_of(posixpath.dirname(image))
        near = image.startswith(posixpath.dirname(path).removesuffix("annotations"))
        return place.role in ("image", None), place.split == split, near, bool(place.role)

    second, best = sorted(candidates, key=fit)[-2:]
    if fit(best) == fit(second):
        reason = (
            f"lists {stated}, which may be {best} or {second}. Pass --config.data.images=FOLDER."
        )
        raise FileError(file, reason)
    return best


def _add_unlabelled(catalogue: Catalogue, tree: Tree, taken: set[str]) -> None:
    beside = {posixpath.dirname(image) for image in taken}
    for folder, name in tree.files(*IMAGE_SUFFIXES):
        if folder in beside and (path := posixpath.join(folder, name)) not in taken:
            item = FileItem(item_name(path), (tree.path(folder, name),))
            catalogue.splits[place_of(folder).split].append(item)
            reason = "is unpaired: no COCO file lists it, so it is unlabelled."
            catalogue.problems.append(Problem(item.file, reason, fatal=False))
