"""The one pass over the files: it decodes each, notes its facts, and fills the cache."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import xxhash

from jaxseg.config import DataConfig
from jaxseg.data.cache import Arrays, Cache
from jaxseg.data.catalogue import Item, Pair
from jaxseg.data.marks import COLOUR, Marks, parse_key
from jaxseg.data.parallel import Hosts
from jaxseg.data.pixels import RGB, Layout, band_name
from jaxseg.data.problems import MAX_CLASSES, FileError, Problem
from jaxseg.data.recent import forget_recent
from jaxseg.data.resizing import resize_image, resize_mask, working_size


class MaskFacts(NamedTuple):
    keys: list[int]
    counts: list[int]
    solid: list[int]
    """How many of each value's pixels lie inside a region rather than along an edge."""
    kept: list[int]
    """The counts at the working resolution."""
    palette: list[int]
    compact: bool
    no_data: int | None
    lossy: bool
    digest: str


class Facts(NamedTuple):
    problem: Problem | None = None
    size: tuple[int, int] = (0, 0)
    layout: Layout = Layout()
    digest: str = ""
    """Of the decoded pixels, so a copy in another lossless format has the same."""
    moments: tuple[int, list[float], list[float]] = (0, [], [])
    """The number of valid pixels, and each band's mean and variance over them."""
    mask: MaskFacts | None = None

    @classmethod
    def revive(cls, fields: list[Any]) -> "Facts":
        problem, size, (bands, dtype), digest, moments, mask = fields
        layout = Layout(tuple(bands), dtype)
        problem, mask = problem and Problem(*problem), mask and MaskFacts(*mask)
        return cls(problem, tuple(size), layout, digest, tuple(moments), mask)


class Task(NamedTuple):
    item: Item
    resize: int | None = None


@dataclass(frozen=True)
class Reader:
    """Decodes items in one way, and remembers them if it has a cache."""

    layout: Layout
    by_colour: bool = False
    snap_to: tuple[int, ...] = ()
    cache: Cache | None = None

    @classmethod
    def of(cls, config: DataConfig, cache: Cache | None = None) -> "Reader":
        layout = Layout(tuple(map(band_name, config.bands)))
        snap_to = tuple(map(parse_key, config.snap_to))
        return cls(layout, config.mask_encoding == "colours", snap_to, cache)

    def arrays(self, task: Task) -> Arrays:
        """The image, where it is valid, and the indices and keys of its marks."""
        cached = self.cache and self.cache.get(task)
        return cached or self._keep(task, self._decode(task.item))

    def examine(self, task: Task) -> Facts:
        try:
            pixels, marks = pair = self._decode(task.item)
        except FileError as error:
            return Facts(error.problem)
        image, valid, indices, _ = self._keep(task, pair)
        assert image is not None
        mask = _mask_facts(marks, pixels.valid, indices, valid) if marks else None
        size, layout = pixels.values.shape[:2], Layout(pixels.bands, image.dtype.name)
        return Facts(None, size, layout, digest_of(pixels.values), _moments(image, valid), mask)

    def examine_mask(self, task: Task) -> Facts:
        if task.item.may_lack_data:
            return self.examine(task)
        try:
            marks = self.marks(task.item)
        except FileError as error:
            return Facts(error.problem)
        assert marks is not None
        return Facts(size=marks.indices.shape, mask=_mask_facts(marks, None, marks.indices, None))

    def marks(self, item: Item) -> Marks | None:
        marks = item.read_marks()
        return marks and self._adjust(marks)

    def _decode(self, item: Item) -> Pair:
        pixels, marks = item.read(self.layout)
        return Pair(pixels, marks and self._adjust(marks))

    def _adjust(self, marks: Marks) -> Marks:
        marks = marks.by_colour() if self.by_colour else marks
        return marks.snapped(self.snap_to) if self.snap_to else marks

    def _keep(self, task: Task, pair: Pair) -> Arrays:
        pixels, marks = pair
        size = working_size(pixels.values.shape[:2], task.resize)
        arrays = (
            resize_image(pixels.values, size),
            None if pixels.valid is None else resize_mask(pixels.valid, size),
            None if marks is None else resize_mask(marks.indices, size),
            None if marks is None else marks.keys,
        )
        # Wide margins of no-data are common in rasters, and their blocks are never served.
        if self.cache is not None and (pixels.valid is None or pixels.valid.any()):
            self.cache.put(task, arrays)
        return arrays


def survey(reader: Reader, tasks: Sequence[Task], hosts: Hosts) -> tuple[Reader, list[Facts]]:
    """Examines every task. Returns the facts, and the reader with the layout that they share."""
    facts = hosts.map(reader.examine, tasks, "Reading", Facts.revive)
    layouts = collections.Counter(each.layout for each in facts if not each.problem)
    if layouts:
        layout = layouts.most_common(1)[0][0]
        if layout.bands == ("grey",) and Layout(RGB, layout.dtype) in layouts:
            layout = Layout(RGB, layout.dtype)
        reader = replace(reader, layout=layout)
        odd = [i for i, each in enumerate(facts) if not each.problem and each.layout != layout]
        if odd:  # Such as a grey photo among colour ones: either it conforms, or it is named.
            if reader.cache is not None:
                reader.cache.forget([tasks[i] for i in odd])
            again = hosts.map(reader.examine, [tasks[i] for i in odd], "Reading", Facts.revive)
            for index, each in zip(odd, again, strict=True):
                facts[index] = each
    forget_recent()
    return reader, facts


def digest_of(*arrays: np.ndarray) -> str:
    digest = xxhash.xxh3_64()
    for array in arrays:
        digest.update(f"{array.shape}{array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def pooled_moments(facts: Sequence[Facts]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each band's mean and standard deviation over all valid pixels."""
    counts, means, variances = map(np.array, zip(*(each.moments for each in facts), strict=True))
    weights = counts[:, None] / max(counts.sum(), 1)
    mean = (weights * means).sum(axis=0)
    std = np.sqrt((weights * (variances + np.square(means - mean))).sum(axis=0))
    constant = std <= 1e-7 * np.abs(mean)
    return tuple(mean.tolist()), tuple(np.where(constant, 1.0, std).tolist())


def _moments(image: np.ndarray, valid: np.ndarray | None) -> tuple[int, list[float], list[float]]:
    count = image[..., 0].size if valid is None else int(np.count_nonzero(valid))
    if image.dtype in (np.uint8, np.uint16, np.int16):
        chosen = None if valid is None else valid.view(np.uint8)
        parts = [image] if image.shape[-1] <= 4 else np.moveaxis(image, -1, 0)
        mean, std = np.hstack([cv2.meanStdDev(part, mask=chosen) for part in parts])
        return count, mean.ravel().tolist(), np.square(std).ravel().tolist()
    bands = [band if valid is None else band[valid] for band in np.moveaxis(image, -1, 0)]
    means = [float(band.mean(dtype=np.float64)) if count else 0.0 for band in bands]
    return count, means, [float(band.var(dtype=np.float64)) if count else 0.0 for band in bands]


def _mask_facts(
    marks: Marks, valid: np.ndarray | None, resized: Any, resized_valid: np.ndarray | None
) -> MaskFacts:
    counts = marks.histogram(valid)
    kept = counts
    if resized is not marks.indices:
        kept = replace(marks, indices=resized).histogram(resized_valid)
    places = np.flatnonzero(counts)
    if len(places) > MAX_CLASSES:  # Enough to show that the mask is blended, or past the limit.
        places = np.sort(np.argsort(-counts, kind="stable")[: MAX_CLASSES + 1])
    keys = marks.keys[places]
    solid = counts
    if ((keys >= 64) & (keys < 255) | (keys >= COLOUR)).any() or (marks.lossy and len(keys) > 2):
        solid = marks.solid_histogram()
    return MaskFacts(
        keys=keys.tolist(),
        counts=counts[places].tolist(),
        solid=solid[places].tolist(),
        kept=kept[places].tolist(),
        palette=[] if marks.palette is None else marks.palette[places].tolist(),
        compact=marks.compact,
        no_data=marks.no_data,
        lossy=marks.lossy,
        digest=digest_of(marks.indices, keys),
    )
