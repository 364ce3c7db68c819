"""Records that hold `tf.train.Example` messages, read and written without TensorFlow."""

import collections
import functools
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxseg.config import DataConfig
from jaxseg.data import tiff
from jaxseg.data.catalogue import UNSPLIT, Catalogue, ClassList
from jaxseg.data.formats.arrays import SourceItem, choose_feature
from jaxseg.data.formats.class_lists import classes_from_json
from jaxseg.data.formats.folders import place_of
from jaxseg.data.formats.listing import Tree
from jaxseg.data.formats.record_files import ArrayRecordFile, TFRecordFile
from jaxseg.data.problems import FileError, blame, check_size

NOTES, NOTES_VERSION = "jaxseg", 1
"""A feature of each converted file's first record: JSON with the classes and the image names."""

_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?|array_?records?)([-_.]\d+(-of-\d+)?)?$")
_SIGNATURES = (b"\x89PNG\r\n", b"GIF87a", b"GIF89a", b"RIFF", *tiff.SIGNATURES)


@functools.cache
def _example_type() -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example


def serialise(features: Mapping[str, bytes | int]) -> bytes:
    example = _example_type()()
    for name, value in features.items():
        feature = example.features.feature[name]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    return example.SerializeToString(deterministic=True)


def parse(record: bytes) -> dict[str, Any]:
    """Each feature's list of values."""
    features = _example_type().FromString(record).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    return {name: getattr(features[name], kind).value for name, kind in kinds.items() if kind}


@dataclass(frozen=True)
class Examples:
    """A file's records as (image, mask) pairs, each a file's bytes or an array."""

    records: TFRecordFile | ArrayRecordFile
    config: DataConfig

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        file = f"{self.records.file}[{index}]"
        with blame(file, "a tf.train.Example"):
            features = parse(self.records[index])
            image, mask = (
                choose_feature(features, self.config, kind, file) for kind in ("image", "mask")
            )
            return (
                self._value(features, image, "image", file),
                mask and self._value(features, mask, "mask", file),
            )

    def _value(self, features: dict[str, Any], name: Any, kind: str, file: str) -> Any:
        values = features[name]
        size = _integer(features, "height", "rows"), _integer(features, "width", "cols")
        if isinstance(values[0], bytes) and (_is_encoded(values[0]) or not all(size)):
            return values[0]
        if not all(size):
            raise FileError(file, f"has numbers in {name!r}, but no `height` and `width`.")
        check_size(file, size)
        if not isinstance(values[0], bytes):
            array = np.array(values).reshape(*size, -1)
            is_byte = array.dtype.kind == "i" and array.min() >= 0 and array.max() < 256
            return array.astype(np.uint8) if is_byte else array
        content = values[0]
        width, extra = divmod(len(content), size[0] * size[1])
        if extra or not width:
            return content  # In some other image format, or else named as unreadable.
        dtype = (
            _mask_type(content, width)
            if kind == "mask"
            else self._image_type(features, width, file)
        )
        return np.frombuffer(content, dtype).reshape(*size, -1)

    def _image_type(self, features: dict[str, Any], width: int, file: str) -> Any:
        """The type of raw pixels that take `width` bytes each."""
        if "dtype" in features:
            return np.dtype(features["dtype"][0].decode())
        bands = len(self.config.bands) or _integer(features, "depth", "channels", "bands")
        bands = bands or (width if width in (1, 3, 4) else 0)
        types = {1: np.uint8, 2: np.uint16, 4: np.float32, 8: np.float64}
        if not bands or width / bands not in types:
            raise FileError(
                file,
                f"has raw pixels of {width} bytes, which leaves their type open. Name the bands, "
                "as in --config.data.bands=red,green,blue.",
            )
        return types[width // bands]


def _mask_type(content: bytes, width: int) -> str:
    if width not in (4, 8):
        return "<u2" if width == 2 else "u1"
    # Read as an integer, any float but zero is huge.
    return f"<f{width}" if np.frombuffer(content, f"<i{width}").max() > 2**24 else f"<i{width}"


def _is_encoded(content: bytes) -> bool:
    is_jpeg = content.startswith(b"\xff\xd8\xff") and content.endswith(b"\xff\xd9")
    return is_jpeg or content.startswith(_SIGNATURES)


def _integer(features: dict[str, Any], *names: str) -> int:
    spellings = (prefix + name for name in names for prefix in ("", "image/", "image_", "img_"))
    return next((int(features[name][0]) for name in spellings if name in features), 0)


def record_kind(name: str) -> str | None:
    match = _RECORD_NAME.search(name.lower().removesuffix(".gz"))
    return match and ("array_record" if match[1].startswith("array") else "tfrecord")


def open_records(file: str) -> TFRecordFile | ArrayRecordFile:
    return ArrayRecordFile(file) if record_kind(file) == "array_record" else TFRecordFile(file)


def read_records(tree: Tree, config: DataConfig, files: list[tuple[str, str]]) -> Catalogue:
    catalogue = Catalogue(record_kind(files[0][1]) or "tfrecord", collections.defaultdict(list))
    for folder, name in files:
        file, stem = tree.path(folder, name), posixpath.join(folder, _RECORD_NAME.sub("", name))
        split = UNSPLIT if tree.single else place_of(stem).split
        try:
            records = open_records(file)
        except FileError as error:
            catalogue.problems.append(error.problem)
            continue
        catalogue.problems += filter(None, [records.problem])
        labelled, names, classes = _first_record(records, config)
        if classes.names and catalogue.classes not in (classes, ClassList()):
            raise FileError(file, "has other classes than the record files beside it.")
        catalogue.classes = classes if classes.names else catalogue.classes
        items, examples = catalogue.splits[split], Examples(records, config)
        names = names[: len(records)]
        names += [f"{len(items) + index:06d}" for index in range(len(names), len(records))]
        items += [
            SourceItem(name, examples, i, file, config, labelled) for i, name in enumerate(names)
        ]
    return catalogue


def _first_record(
    records: TFRecordFile | ArrayRecordFile, config: DataConfig
) -> tuple[bool, list[str], ClassList]:
    """Whether the file has masks, and the names and classes that `convert` noted in it."""
    try:
        with blame(records.file, "a tf.train.Example"):
            features = parse(records[0]) if len(records) else {}
    except FileError:
        return True, [], ClassList()  # Its fault is named when it is decoded.
    if features:
        choose_feature(features, config, "image", records.file)
    labelled = not features or choose_feature(features, config, "mask", records.file) is not None
    if NOTES not in features:
        if not labelled and not re.search("test|unlabel", posixpath.basename(records.file)):
            reason = f"has no mask among its features ({', '.join(sorted(features)[:20])})."
            raise FileError(records.file, f"{reason} Name it with --config.data.mask_feature=NAME.")
        return labelled, [], ClassList()
    with blame(records.file, "a converted data set"):
        notes = json.loads(features[NOTES][0])
        if notes["version"] > NOTES_VERSION:
            raise FileError(records.file, "was written by a later jaxseg. Upgrade to read it.")
        return (
            labelled,
            [str(name) for name in notes["names"]],
            classes_from_json(notes, records.file),
        )
