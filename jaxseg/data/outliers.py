"""A stock of foreign objects to paste into training crops: generated, or from a user's folder."""

import io
import os
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from etils import epath
from jaxtyping import Bool, Float, Num
from PIL import Image, ImageOps

from jaxseg.data.example import Example, Schema, Split
from jaxseg.data.inputs import find_images
from jaxseg.data.parallel import in_threads
from jaxseg.data.problems import FileError
from jaxseg.data.resizing import resize_image, resize_mask
from jaxseg.errors import UserError

SHAPES = "shapes"
"""The `augment.outliers` that asks for generated objects."""
SIDE = 96

_FEWEST, _MOST = 1024, 4096

Pixels = Num[np.ndarray, "side side bands"]
Outline = Bool[np.ndarray, "side side"]


class Stock(NamedTuple):
    pixels: Num[np.ndarray, "objects side side bands"]
    """In the type and range of the training images."""
    outlines: Bool[np.ndarray, "objects side side"]
    """True inside the object."""


def make_stock(source: str, schema: Schema, seed: int, own: Iterable[Split | None] = ()) -> Stock:
    """`own` are the splits of the data set, none of whose images may serve as outliers."""
    if source == SHAPES:
        rng = np.random.default_rng((seed, 2))
        objects = [(_texture(rng, schema), _outline(rng)) for _ in range(_FEWEST)]
    else:
        objects = _read_folder(source, schema, seed, own)
    return Stock(*map(np.stack, zip(*objects, strict=True)))


def _outline(rng: np.random.Generator) -> Outline:
    """A ragged polygon, upright or lying, which some limbs stick out of."""
    canvas, corners = np.zeros((SIDE, SIDE), np.uint8), rng.integers(4, 16)
    angles = 2 * np.pi * (np.arange(corners) + rng.random(corners)) / corners
    reach = rng.uniform(rng.uniform(0.3, 0.9), 1, (corners, 1))
    proportions = rng.permutation([1, rng.uniform(0.3, 1)])
    points = (np.stack([np.cos(angles), np.sin(angles)], 1) * reach * proportions + 1) * SIDE / 2
    cv2.fillPoly(canvas, [points.astype(np.int32)], (1,))
    for end in rng.integers(SIDE // 8, SIDE - SIDE // 8, (rng.integers(3), 2)).tolist():
        cv2.line(canvas, (SIDE // 2, SIDE // 2), end, (1,), int(rng.integers(4, SIDE // 6)))
    return canvas.view(bool)


def _texture(rng: np.random.Generator, schema: Schema) -> Pixels:
    """Patches of a few colours, shaded and grained."""
    bands, dtype = len(schema.bands), np.dtype(schema.dtype)
    low, high = (np.add(schema.mean, np.multiply(schema.std, sign * 2.5)) for sign in (-1, 1))
    if dtype == np.uint8:
        low, high = np.zeros(bands), np.full(bands, 255)
    colours = rng.random((rng.integers(1, 5), bands), np.float32)
    grey = rng.random((len(colours), 1), np.float32)
    colours = grey + (colours - grey) * rng.uniform(0.2, 1.2)
    unit = colours[_noise(rng, int(rng.integers(2, 8)), len(colours)).argmax(-1)]
    for cells in (4, 16, 48):
        unit += _noise(rng, cells, 1) * rng.uniform(0, 0.08)
    pixels = low + unit.clip(0, 1) * (high - low)
    if dtype.kind in "iu":
        pixels = pixels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return pixels.astype(dtype)


def _noise(rng: np.random.Generator, cells: int, channels: int) -> Float[np.ndarray, "side side c"]:
    return resize_image(rng.standard_normal((cells, cells, channels), np.float32), (SIDE, SIDE))


def _read_folder(
    folder: str, schema: Schema, seed: int, own: Iterable[Split | None]
) -> list[tuple[Pixels, Outline]]:
    if not epath.Path(folder).exists():
        raise UserError(f"augment.outliers: {folder} does not exist. Name a folder, or `{SHAPES}`.")
    images = find_images(folder, schema)
    taken = {
        os.path.realpath(path)
        for split in own
        for paths in getattr(split, "paths", ())
        for path in paths
    }
    for file, *_ in images.paths:
        if os.path.realpath(file) in taken:
            raise FileError(file, "is in the data set, so augment.outliers cannot hold it.")
    chosen = np.random.default_rng((seed, 2)).permutation(len(images))[:_MOST].tolist()

    def objects_of(index: int) -> list[tuple[Pixels, Outline]]:
        example, file = images[index], images.paths[index][0]
        if (opaque := _opaque(file, example)) is None:
            rng = np.random.default_rng((seed, 3, index))
            return [_cut_shape(example, rng) for _ in range(-(-_FEWEST // len(chosen)))]
        if not opaque.any():
            raise FileError(file, "is wholly transparent, so it holds no outlier.")
        return [_cut_out(example.image, opaque)]

    found = list(in_threads(objects_of, chosen, "Reading outliers"))
    each = max(map(len, found))  # So that every file is pasted equally often.
    return [objects[turn % len(objects)] for objects in found for turn in range(each)]


def _opaque(file: str, example: Example) -> Bool[np.ndarray, "height width"] | None:
    """None for a picture with no transparent pixel."""
    opaque = example.valid
    if file.lower().endswith((".png", ".webp")):
        picture = Image.open(io.BytesIO(epath.Path(file).read_bytes()))
        if picture.has_transparency_data:
            opaque = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))[..., 3] > 127
    return None if opaque is None or opaque.all() else opaque


def _cut_out(image: np.ndarray, opaque: Bool[np.ndarray, "height width"]) -> tuple[Pixels, Outline]:
    """The opaque part, centred on a square."""
    left, top, width, height = cv2.boundingRect(opaque.astype(np.uint8))
    box, side = np.s_[top : top + height, left : left + width], max(height, width)
    margins = [((side - length) // 2, (side - length + 1) // 2) for length in (height, width)]
    # What lies under transparency is arbitrary, and resizing would blend it into the rim.
    filled = np.where(opaque[box][..., None], image[box], image[opaque].mean(0).astype(image.dtype))
    pixels = resize_image(np.pad(filled, (*margins, (0, 0)), "edge"), (SIDE, SIDE))
    return pixels, resize_mask(np.pad(opaque[box], margins), (SIDE, SIDE))


def _cut_shape(example: Example, rng: np.random.Generator) -> tuple[Pixels, Outline]:
    size = np.array(example.image.shape[:2])
    side = max(round(size.min() * rng.uniform(0.3, 1)), 1)
    top, left = rng.integers(size - side + 1)
    window = example.image[top : top + side, left : left + side]
    return resize_image(window, (SIDE, SIDE)), _outline(rng)
