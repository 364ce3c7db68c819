"""A Python user's own data: arrays, a Grain source, or any sequence of pairs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxseg.config import DataConfig
from jaxseg.data import decoding
from jaxseg.data.catalogue import UNSPLIT, Catalogue, Item, Pair
from jaxseg.data.example import Example
from jaxseg.data.file_items import line_up
from jaxseg.data.formats.folders import SPLIT_WORDS
from jaxseg.data.marks import Marks, to_marks
from jaxseg.data.pixels import Header, Layout, Pixels, conform, without_no_data
from jaxseg.data.problems import FileError, check_size
from jaxseg.errors import UserError, unknown

IMAGE_FEATURES = (
    *("image", "image_raw", "image/encoded", "img", "img_raw", "image_left", "pixel_values"),
    *("image_bytes", "input"),
)
MASK_FEATURES = (
    *("mask", "mask_raw", "image/segmentation/class/encoded", "segmentation_mask"),
    *("segmentation_label", "segmentation", "label_raw", "annotation", "annotation_raw"),
    *("mask/encoded", "mask_bytes", "label", "labels", "target"),
)


def choose_feature(present: Any, config: DataConfig, kind: str, file: str) -> str | None:
    """The name of the feature that holds the `image` or the `mask`. Only a mask may be absent."""
    chosen = getattr(config, f"{kind}_feature")
    usual = IMAGE_FEATURES if kind == "image" else MASK_FEATURES
    name = next((name for name in ([chosen] if chosen else usual) if name in present), None)
    if name is None and (chosen or kind == "image"):
        raise FileError(
            file,
            f"has no {kind} among its features ({', '.join(sorted(present)[:20])}). "
            f"Name it with --config.data.{kind}_feature=NAME.",
        )
    return name


def pixels_from(value: Any, layout: Layout, file: str, valid: Any = None) -> Pixels:
    """From an array, a file's bytes or a path."""
    if isinstance(value, bytes):
        return decoding.read_pixels(file, layout, value)
    if isinstance(value, str | os.PathLike):
        return decoding.read_pixels(os.fspath(value), layout)
    if getattr(value, "mode", None) in ("P", "RGBA", "CMYK"):
        value = value.convert("RGB")
    array = np.asarray(value)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
        shape = f"shape {array.shape} and type {array.dtype}"
        raise FileError(file, f"has an image of {shape}; give (height, width, bands).")
    array = array[..., None] if array.ndim == 2 else array
    check_size(file, array.shape[:2], array.shape[2], array.itemsize)
    header = Header(array.shape[:2], array.dtype == np.uint8 and array.shape[2] in (1, 3))
    values, valid = without_no_data(np.ascontiguousarray(array), valid=valid)
    return Pixels(values, header, valid)


def encoded_of(value: Any) -> bytes | None:
    """A file's bytes, given those or its path. None for an array."""
    if isinstance(value, str | os.PathLike):
        with decoding.open_binary(os.fspath(value)) as stream:
            return stream.read()
    return value if isinstance(value, bytes) else None


def marks_from(value: Any, file: str) -> Marks:
    if isinstance(value, bytes):
        return decoding.read_marks(file, value)
    if isinstance(value, str | os.PathLike):
        return decoding.read_marks(os.fspath(value))
    return to_marks(np.asarray(value), file)


@dataclass(frozen=True, slots=True, eq=False)
class SourceItem(Item):
    name: str
    source: Any
    index: int
    title: str
    config: DataConfig
    labelled: bool = True

    @property
    def file(self) -> str:
        return f"{self.title}[{self.index}]"

    @property
    def label_file(self) -> str | None:
        return self.file if self.labelled else None

    def header(self) -> Header:
        image = self.parts()[0]
        if isinstance(image, bytes):
            return decoding.read_header(self.file, image)
        return pixels_from(image, Layout(), self.file).header

    def read(self, layout: Layout) -> Pair:
        image, mask, valid = self.parts()
        pixels = pixels_from(image, layout, self.file, valid)
        if not self.labelled:
            return Pair(conform(pixels, layout, self.file), None)
        if mask is None:
            raise FileError(self.file, "has no mask.")
        marks = marks_from(mask, self.file)
        if pixels.values.shape[1:] == marks.indices.shape != pixels.header.size:
            raise FileError(self.file, "has its bands first; give (height, width, bands).")
        return Pair(conform(pixels, layout, self.file), line_up(marks, pixels.header, self.file))

    def encoded(self) -> bytes | None:
        return encoded_of(self.parts()[0])

    def parts(self) -> tuple[Any, Any, Any]:
        """The image, the mask and where the image is valid."""
        element = self.source[self.index]
        if isinstance(element, Example):
            return element.image, element.mask, element.valid
        if isinstance(element, Mapping):
            image, mask = (
                choose_feature(element, self.config, kind, self.file) for kind in ("image", "mask")
            )
            return element[image], element[mask] if mask else None, None
        if not isinstance(element, tuple | list) or len(element) != 2:
            raise FileError(self.file, "is neither an (image, mask) pair nor a dict of the two.")
        return element[0], element[1], None


@dataclass(frozen=True)
class _Zipped:
    images: Any
    masks: Any

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.images[index], self.masks[index]


def read_source(source: Any, config: DataConfig) -> Catalogue:
    if not isinstance(source, Mapping):
        return Catalogue("arrays", {UNSPLIT: _items(source, "data", config)})
    splits: dict[str, list[Item]] = {}
    for name, part in source.items():
        if name in ("unlabelled", "unlabeled"):
            images = _Zipped(part, [None] * len(part))
            items = [replace(item, labelled=False) for item in _items(images, name, config)]
            splits[UNSPLIT] = list(items)
        elif name in SPLIT_WORDS:
            splits[SPLIT_WORDS[name]] = _items(part, name, config)
        else:
            raise unknown("split", str(name), ("train", "validation", "test", "unlabelled"))
    return Catalogue("arrays", splits)


def _items(source: Any, title: str, config: DataConfig) -> list[Any]:
    if (
        isinstance(source, tuple)
        and len(source) == 2
        and not isinstance(source[0], tuple | Mapping | Example)
    ):
        if len(source[0]) != len(source[1]):
            raise UserError(f"{title} has {len(source[0])} images but {len(source[1])} masks.")
        source = _Zipped(*source)
    if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise UserError(
            f"{title} needs a length and indexing, which a {type(source).__name__} lacks."
        )
    if len(source) > 2**31:
        raise UserError(f"{title} is endless. Pass it before `repeat`; training repeats it.")
    return [SourceItem(f"{i:06d}", source, i, title, config) for i in range(len(source))]
