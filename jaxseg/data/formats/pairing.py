"""Finds each image's mask by name, and names the files that have no partner or several."""

import collections
import re
from collections.abc import Callable, Iterable

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import UNSPLIT, Catalogue, Item
from jaxseg.data.file_items import FileItem, Labels, MaskFile
from jaxseg.data.formats.folders import File, address, bare_stem
from jaxseg.data.problems import Problem

Key = Callable[[File], object]


def _name(file: File) -> object:
    return file.split, bare_stem(file.stem)


def _in_place(images: list[File], masks: list[File]) -> tuple[Key, ...]:
    """Ways to match a mask with an image in the corresponding folder, the strictest first."""
    of_images, of_masks = _shared_ending(images), _shared_ending(masks)
    ending = of_masks.removeprefix(of_images) if of_masks.startswith(of_images) else ""
    return (
        address,
        lambda file: (file.split, file.group, file.stem.removesuffix(ending)),
        lambda file: (file.split, file.group.lower(), bare_stem(file.stem)),
    )


def _shared_ending(files: list[File]) -> str:
    """Such as `_road`, if every file's name ends so."""
    stem = files[0].stem if files else ""
    endings = (stem[gap.start() :] for gap in re.finditer(r"[_\-. ]", stem))
    return next((each for each in endings if all(file.stem.endswith(each) for file in files)), "")


_ELSEWHERE: tuple[Key, ...] = (
    _name,
    lambda file: (file.group.lower(), bare_stem(file.stem)),
    lambda file: bare_stem(file.stem),
)
"""Ways to match one in any folder, which hold only for a name that no other image has."""


def _match(
    images: list[File], masks: list[File]
) -> tuple[dict[File, File], set[File], list[Problem]]:
    """Returns each image's mask, the files that found a match, and the ambiguous matches."""
    paired: dict[File, File] = {}
    problems: list[Problem] = []
    settled: set[File] = set()
    for key in (*_in_place(images, masks), *_ELSEWHERE):
        lone_images = [file for file in images if file not in settled]
        lone_masks = [file for file in masks if file not in settled]
        if not (lone_images and lone_masks):
            break
        if set(map(key, lone_masks)).isdisjoint(map(key, lone_images)):
            continue
        in_place, mask_groups = key not in _ELSEWHERE, _grouped(lone_masks, key)
        for value, these in _grouped(lone_images if in_place else images, key).items():
            those = mask_groups.get(value, [])
            if not those or not (in_place or _may_pair(these, those, settled)):
                continue
            if len(these) == len(those) == 1:
                paired[these[0]] = those[0]
            else:
                problems.append(_rivals(these, those))
            settled.update(these, those)
    return paired, settled, problems


def _may_pair(images: list[File], masks: list[File], settled: set[File]) -> bool:
    splits = {file.split for file in (*images, *masks)} - {UNSPLIT}
    return len(images) == 1 and images[0] not in settled and len(splits) <= 1


def pair(
    images: list[File],
    masks: list[File],
    config: DataConfig,
    labels: Callable[[str], Labels] = MaskFile,
) -> Catalogue:
    paired, settled, problems = _match(images, masks)
    lone_images = [file for file in images if file not in settled]
    lone_masks = [file for file in masks if file not in settled]
    problems += _second_masks(lone_masks, paired, images)
    problems += _unpaired(lone_images, lone_masks, paired, config)
    lone = set(lone_images)
    splits: dict[str, list[Item]] = collections.defaultdict(list)
    for image in images:
        if (mask := paired.get(image)) or image in lone:
            split = mask.split if mask and image.split == UNSPLIT else image.split
            name = f"{image.group}/{image.stem}" if image.group else image.stem
            drawn = labels(mask.paths[0]) if mask else None
            splits[split].append(FileItem(name, image.paths, drawn))
    return Catalogue("folders", dict(splits), problems=problems)


def _grouped(files: Iterable[File], key: Key) -> dict[object, list[File]]:
    groups = collections.defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return groups


def _rivals(images: list[File], masks: list[File]) -> Problem:
    option, (first, second, *_) = ("masks", masks) if len(masks) > 1 else ("images", images)
    return Problem(
        first.paths[0],
        f"and {second.paths[0]} have the same name, so pairing is ambiguous. Remove one, or choose "
        f"with --config.data.{option}=FOLDER or a pattern such as '{{split}}/FOLDER/*.png'.",
    )


def _second_masks(lone: list[File], paired: dict[File, File], images: list[File]) -> list[Problem]:
    """Another folder of masks for the same images may be the labels, as in DRIVE's `1st_manual`."""
    groups = {file.group for file in (*images, *paired.values())} if lone else set()
    if not (others := {_name(file): file for file in lone if file.group not in groups}):
        return []
    named = _grouped(images, _name)
    return [
        _rivals(these, [paired[these[0]], other])
        for name, other in others.items()
        if len(these := named.get(name, [])) == 1 and these[0] in paired
    ]


def _unpaired(
    images: list[File], masks: list[File], paired: dict[File, File], config: DataConfig
) -> list[Problem]:
    """A split with no masks at all is simply unlabelled, but a gap among masks is a mistake."""
    labelled = {file.split for file in (*paired, *masks)}
    fatal = not config.allow_unlabelled
    hint = " Add it, or pass --config.data.allow_unlabelled=true." if fatal else ""
    if fatal and not paired:
        hint = " No mask is named like an image: pair them with data.images and data.masks."
    return [
        Problem(file.paths[0], f"is unpaired: its mask is missing.{hint}", fatal)
        for file in images
        if file.split in labelled and "unlabel" not in file.group.lower()
    ] + [Problem(file.paths[0], "is unpaired: its image is missing.", False) for file in masks]
