"""Operations on masks, as a list of steps with a text form such as `close:3,min_area:150@car`.

A step acts on the classes named after `@`, or else on every class but 0, the background. Where
classes compete for a pixel the one with less area wins, so a road does not swallow a pole. A pixel
that a class gives up goes to the nearest other class. No-data pixels never change, and count as
lying outside the picture.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Integer

from jaxseg.errors import UserError, unknown

Region = Bool[np.ndarray, "height width"]
Mask = Integer[np.ndarray, "height width"]
Points = Integer[np.ndarray, "points 1 2"]

# A kernel costs its area per pixel; past this radius a distance transform is quicker.
_LARGEST_KERNEL_RADIUS = 12


@dataclass(frozen=True)
class Step:
    """One operation. To store steps, use their text form or `dataclasses.asdict`."""

    name: str
    values: tuple[float, ...] = ()
    classes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))
        object.__setattr__(self, "classes", tuple(self.classes))
        if self.name not in OPERATIONS:
            raise unknown("post-processing step", self.name, OPERATIONS)
        _, counts, usage = OPERATIONS[self.name]
        right = len(self.values) in counts and all(0 <= v < math.inf for v in self.values)
        if right and self.name == "threshold":
            right = self.values[0] <= self.values[-1] <= 1
        if not right:
            raise UserError(f"Post-processing step '{self}' should read {usage}.")

    def __str__(self) -> str:
        return self.text(str)

    def text(self, word_for: Callable[[int], str]) -> str:
        text = ":".join([self.name, *(repr(value).removesuffix(".0") for value in self.values)])
        return f"{text}@{'+'.join(map(word_for, self.classes))}" if self.classes else text


def parse(text: str, classes: Sequence[str] = (), ids: Sequence[int] = ()) -> tuple[Step, ...]:
    """Reads steps from their text form. With `classes`, a step may name its classes in words.

    `ids` are the numbers that the text knows those classes by, if not their places in the list.
    """
    if text.strip() in ("", "none"):
        return ()
    ids = ids or range(len(classes))
    steps = tuple(_parse_step(part.strip(), classes, ids) for part in text.split(","))
    if any(step.name == "threshold" for step in steps[1:]):
        raise UserError(f"In {text!r}, threshold makes the mask, so it must be the first step.")
    return steps


def to_text(steps: Iterable[Step], classes: Sequence[str] = (), ids: Sequence[int] = ()) -> str:
    """The inverse of `parse`."""

    def word_for(place: int) -> str:
        if classes and set(classes[place]).isdisjoint(",+"):
            return classes[place]
        return str(ids[place] if ids else place)

    return ",".join(step.text(word_for) for step in steps) or "none"


def needs_probabilities(steps: Iterable[Step]) -> bool:
    return any(step.name == "threshold" for step in steps)


def apply(
    steps: Iterable[Step] | str,
    mask: Mask,
    probabilities: Float[np.ndarray, "height width classes"] | None = None,
    *,
    nodata: int = 255,
) -> Mask:
    """Returns `mask` after `steps`. Only `threshold` reads `probabilities`."""
    valid = mask != nodata
    for step in parse(steps) if isinstance(steps, str) else steps:
        if step.name != "threshold":
            mask = _reshape_classes(step, mask, valid)
        elif probabilities is None:
            raise UserError(f"Post-processing step '{step}' needs probabilities, not just a mask.")
        else:
            mask = np.where(valid, _threshold(step, probabilities, valid).astype(mask.dtype), mask)
    return mask


def regions(region: Region, connectivity: int = 8) -> tuple[Mask, Integer[np.ndarray, " regions"]]:
    """Numbers the connected parts of `region` from 1. Also returns their areas, after a 0."""
    count, numbers = _numbered(region, connectivity)
    return numbers, np.bincount(numbers[region], minlength=count)


def connected(region: Region, seeds: Region, connectivity: int = 8) -> Region:
    """The connected parts of `region` that hold a seed."""
    count, numbers = _numbered(region, connectivity)
    seeded = np.zeros(count, bool)
    seeded[numbers[seeds & region]] = True
    return _picked(seeded, numbers, region)


def nearest(mask: Mask, donors: Region) -> Mask:
    """Gives every pixel the value of the nearest donor, by a 5×5 chamfer distance."""
    _, found = cv2.distanceTransformWithLabels(
        (~donors).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    numbers = np.asarray(found, np.int32)
    values = np.zeros(numbers.max() + 1, mask.dtype)
    values[numbers[donors]] = mask[donors]
    return values[numbers]


def _numbered(region: Region, connectivity: int) -> tuple[int, Any]:
    # With its statistics, OpenCV takes several times as long.
    return cv2.connectedComponents(region.astype(np.uint8), connectivity=connectivity)


def _picked(is_picked: Bool[np.ndarray, " regions"], numbers: Mask, region: Region) -> Region:
    """The parts of `region` whose numbers are picked."""
    picked = np.zeros_like(region)
    picked[region] = is_picked[numbers[region]]
    return picked


def _parse_step(text: str, classes: Sequence[str], ids: Sequence[int]) -> Step:
    operation, _, targets = text.partition("@")
    name, *values = operation.split(":")
    try:
        numbers = tuple(map(float, values))
    except ValueError:
        raise UserError(f"Post-processing step {text!r} takes numbers, as in close:3.") from None
    places = tuple(place_of(word, classes, ids) for word in targets.split("+") if targets)
    return Step(name, numbers, places)


def place_of(word: str, classes: Sequence[str], ids: Sequence[int]) -> int:
    """The place in `classes` of the class with this name, or with this one of the `ids`."""
    if word in classes:
        return classes.index(word)
    if word.isdecimal() and not classes:
        return int(word)
    if word.isdecimal() and int(word) in ids:
        return ids.index(int(word))
    raise unknown("class", word, classes or ["class ids such as 1"])


def _threshold(
    step: Step, probabilities: Float[np.ndarray, "height width classes"], valid: Region
) -> Mask:
    """The likeliest class that passes; where none does, the likeliest without a threshold."""
    low, high, classes = step.values[0], step.values[-1], range(probabilities.shape[-1])
    mask, best = np.zeros(valid.shape, np.int16), np.full(valid.shape, -np.inf, np.float32)
    for class_id in classes:
        score = probabilities[..., class_id].astype(np.float32)
        if class_id in (step.classes or classes[1:]):
            passed = (score > low) & valid
            passed = connected(passed, score > high) if low < high else passed
            score += passed * np.float32(4) - 2
        mask[score > best] = class_id
        np.maximum(best, score, out=best)
    return mask


def _reshape_classes(step: Step, mask: Mask, valid: Region) -> Mask:
    areas = np.bincount(mask[valid])
    present = [int(class_id) for class_id in np.argsort(-areas, kind="stable") if areas[class_id]]
    chosen = [c for c in present if (c in step.classes if step.classes else c != 0)]
    operation = OPERATIONS[step.name].function
    assert operation is not None
    result, settled = mask.copy(), valid.copy()
    given_up = {}
    for class_id in chosen:
        before = mask == class_id
        after = operation(before, valid, *step.values) & valid
        result[after] = class_id
        settled = (settled & ~(before & (result == class_id))) | after
        if (lost := before & ~after).any():
            given_up[class_id] = lost
    for class_id, lost in given_up.items():
        donors = settled & (result != class_id)
        lost &= ~settled
        if len(areas) > 2 and donors.any():
            result[lost] = nearest(result, donors)[lost]
        else:
            result[lost] = 1 if class_id == 0 and len(areas) == 2 else 0
    return result


def _dilate(region: Region, valid: Region, radius: float) -> Region:
    region = region & valid
    if radius > _LARGEST_KERNEL_RADIUS:
        distance = cv2.distanceTransform(
            (~region).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        return (distance <= radius + 1e-4) & region.any()
    offsets = np.arange(-int(radius), int(radius) + 1) ** 2
    disc = offsets[:, None] + offsets <= radius**2
    return cv2.dilate(region.view(np.uint8), disc.view(np.uint8)).astype(bool)


def _erode(region: Region, valid: Region, radius: float) -> Region:
    return ~_dilate(~region, valid, radius)


def _close(region: Region, valid: Region, radius: float) -> Region:
    return _erode(_dilate(region, valid, radius), valid, radius)


def _open(region: Region, valid: Region, radius: float) -> Region:
    return _dilate(_erode(region, valid, radius), valid, radius)


def _fill_holes(region: Region, valid: Region, largest: float = math.inf) -> Region:
    numbers, areas = regions(~region, connectivity=4)
    is_hole = areas <= largest
    is_hole[np.concatenate([numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]])] = False
    return region | is_hole[numbers]


def _min_area(region: Region, valid: Region, smallest: float) -> Region:
    numbers, areas = regions(region)
    return _picked(areas >= smallest, numbers, region)


def _redraw(region: Region, shape_of: Callable[[Points], Points]) -> Region:
    """Replaces each connected part by the convex polygon `shape_of(its outline)`."""
    outlines, _ = cv2.findContours(
        region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    canvas = region.astype(np.uint8)
    for outline in outlines:
        cv2.fillConvexPoly(canvas, shape_of(outline), 1)
    return canvas.astype(bool)


def _hull(region: Region, valid: Region) -> Region:
    return _redraw(region, cv2.convexHull)


def _rectangle(region: Region, valid: Region) -> Region:
    def corners(outline: Points) -> Points:
        (left, top), (right, bottom) = outline[:, 0].min(0), outline[:, 0].max(0)
        return np.array([[[left, top]], [[right, top]], [[right, bottom]], [[left, bottom]]])

    return _redraw(region, corners)


def _rotated_rectangle(region: Region, valid: Region) -> Region:
    def corners(outline: Points) -> Points:
        return np.rint(cv2.boxPoints(cv2.minAreaRect(outline))).astype(np.int32)[:, None]

    return _redraw(region, corners)


def _polygon(region: Region, valid: Region, tolerance: float) -> Region:
    outlines, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [cv2.approxPolyDP(outline, tolerance, closed=True) for outline in outlines]
    # Drawn in one call, the outlines of holes cancel the inside of their regions.
    return cv2.fillPoly(np.zeros(region.shape, np.uint8), polygons, 1).astype(bool)


class Operation(NamedTuple):
    function: Callable[..., Region] | None
    value_counts: tuple[int, ...]
    usage: str


OPERATIONS = {
    "threshold": Operation(None, (1, 2), "threshold:LOW[:HIGH], with 0 <= LOW <= HIGH <= 1"),
    "close": Operation(_close, (1,), "close:RADIUS"),
    "open": Operation(_open, (1,), "open:RADIUS"),
    "dilate": Operation(_dilate, (1,), "dilate:RADIUS"),
    "erode": Operation(_erode, (1,), "erode:RADIUS"),
    "fill_holes": Operation(_fill_holes, (0, 1), "fill_holes[:LARGEST_AREA]"),
    "min_area": Operation(_min_area, (1,), "min_area:PIXELS"),
    "hull": Operation(_hull, (0,), "hull"),
    "polygon": Operation(_polygon, (1,), "polygon:TOLERANCE"),
    "rectangle": Operation(_rectangle, (0,), "rectangle"),
    "rotated_rectangle": Operation(_rotated_rectangle, (0,), "rotated_rectangle"),
}
