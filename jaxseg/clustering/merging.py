"""Merging clusters into classes as the user says: by their numbers, or by marks on the picture."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Float, Int

from jaxseg import postprocess
from jaxseg.errors import UserError, unknown

Numbers = Int[np.ndarray, "height width"]
Point = tuple[int, int]
Lists = Mapping[str, Sequence[int]]
Strokes = Mapping[str, Sequence[Point | Sequence[Point]]]
"""For each class, clicks as (x, y) and scribbles as lists of those."""

UNMARKED = 255


def by_lists(clusters: Numbers, lists: Lists, classes: Sequence[str]) -> Numbers:
    """Clusters that no list names go to the first class."""
    count = clusters.max() + 1
    table = np.full(count, UNMARKED, np.uint8)
    for name, numbers in lists.items():
        class_id = _class_id(name, classes)
        for number in numbers:
            if not 0 <= number < count:
                raise UserError(f"There is no cluster {number}: they are 0 to {count - 1}.")
            if table[number] not in (UNMARKED, class_id):
                raise UserError(f"Cluster {number} is listed for two classes. Keep one.")
            table[number] = class_id
    return np.where(table == UNMARKED, 0, table)[clusters]


def draw_marks(
    shape: tuple[int, ...], strokes: Strokes, scribbles: Numbers | None, classes: Sequence[str]
) -> Numbers:
    """Class ids where the user has marked the picture, and `UNMARKED` elsewhere."""
    height, width = shape
    marks = np.full(shape, UNMARKED, np.uint8)
    if scribbles is not None:
        if scribbles.shape != shape or not np.isin(scribbles, [*range(len(classes)), 255]).all():
            raise UserError(
                f"Scribbles must be {width}×{height}, as the picture is, and hold class ids "
                f"from 0 to {len(classes) - 1}, with {UNMARKED} where there is no mark."
            )
        marks[:] = scribbles
    for name, lines in strokes.items():
        for line in lines:
            points = np.reshape(line, (-1, 2))
            for x, y in points:
                if not (0 <= x < width and 0 <= y < height):
                    raise UserError(f"{name}={x},{y} is outside the {width}×{height} picture.")
            path = np.concatenate([points[:1], points]).astype(np.int32)
            cv2.polylines(marks, [path], False, _class_id(name, classes))
    return marks


def by_marks(
    clusters: Numbers,
    centres: Float[np.ndarray, "clusters features"],
    marks: Numbers,
    classes: Sequence[str],
) -> Numbers:
    """A cluster takes the class of its marks, or else of the most similar marked cluster.
    One that has marks of several classes is divided, each pixel going to the nearest mark."""
    marked = (marks != UNMARKED) & (clusters >= 0)
    votes = np.zeros((len(centres), len(classes)), int)
    np.add.at(votes, (clusters[marked], marks[marked]), 1)
    if np.count_nonzero(votes.sum(0)) < 2 or not votes[:, 0].any():
        raise UserError(f"Mark {classes[0]!r} and at least one other class, on pixels with data.")
    known = np.flatnonzero(votes.any(1))
    nearest = known[((centres[:, None] - centres[known]) ** 2).sum(-1).argmin(1)]
    mask = votes.argmax(1).astype(np.uint8)[nearest][clusters]
    for number in np.flatnonzero(np.count_nonzero(votes, axis=1) > 1):
        inside = clusters == number
        mask[inside] = postprocess.nearest(marks, marked & inside)[inside]
    return mask


def _class_id(name: str, classes: Sequence[str]) -> int:
    if name not in classes:
        raise unknown("class", name, classes)
    return classes.index(name)
