"""Writes a data set again as folders, TFRecord or ArrayRecord, with masks as plain class ids."""

import contextlib
import functools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from etils import epath
from jaxtyping import Int16

from jaxseg.config import DataConfig
from jaxseg.data import checks
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Item
from jaxseg.data.checks import Entry
from jaxseg.data.encoding import encode_image, encode_mask, encode_values, image_file
from jaxseg.data.example import IGNORE
from jaxseg.data.formats import open_catalogue, records
from jaxseg.data.formats.arrays import SourceItem, encoded_of
from jaxseg.data.formats.class_lists import classes_to_json, write_class_list
from jaxseg.data.formats.record_files import write_records
from jaxseg.data.inspection import examine
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import Marks
from jaxseg.data.meaning import decide
from jaxseg.data.parallel import in_threads
from jaxseg.data.pixels import Layout
from jaxseg.data.problems import MAX_RECORD_BYTES, FileError, stop_if_fatal, stop_or_warn
from jaxseg.data.survey import Reader
from jaxseg.errors import UserError, unknown
from jaxseg.files import is_remote, write_atomically

Target = Literal["folder", "tfrecord", "array_record"]
Encode = Callable[[Entry], tuple[bytes, str, bytes | None]]
"""Gives an image's content and suffix, and its mask's content."""

_SHARD_EXAMPLES = 1024
_UNLABELLED = "unlabelled"
_FOLDERS = {UNSPLIT: "", "validation": "val"}


def convert(
    path: epath.PathLike | None,
    to: Target,
    out: epath.PathLike,
    *,
    config: DataConfig | None = None,
    source: Any = None,
) -> dict[str, int]:
    """Converts the data set at `path`, or a Python `source`. Returns the images in each split.

    Splits, names and classes are kept, and so are image files wherever they can be copied. `out`
    becomes a folder, or one file if it has the format's suffix and the data has one split.
    """
    if to not in ("folder", "tfrecord", "array_record"):
        raise unknown("format", to, ("folder", "tfrecord", "array_record"))
    out = epath.Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists already. Choose another --out, or remove it.")
    config = replace(config or DataConfig(), path=path and str(path))
    splits, reader, labels = _checked(config, source)
    layout = reader.layout if config.bands else None
    encode = functools.partial(_encode, reader=reader, labels=labels, layout=layout)
    with _staged(out) as staged:
        if to == "folder":
            write_class_list(staged, labels)
            for split, entries in splits.items():
                _write_folder(staged / _FOLDERS.get(split, split), entries, encode)
        elif records.record_kind(out.name) == to and len(splits) == 1 and not out.exists():
            (entries,) = splits.values()
            write_records(staged, _records(entries, encode, labels), to)
        else:
            staged.mkdir(parents=True, exist_ok=True)
            for split, entries in splits.items():
                _write_shards(staged, split, entries, encode, labels, to)
    return {split: len(entries) for split, entries in splits.items()}


def write_tfrecord(
    pairs: Iterable[tuple[Any, Any]], path: epath.PathLike, *, classes: Sequence[str] = ()
) -> None:
    """Writes (image, mask) pairs, each an array or a file's path, as one TFRecord file.

    Records have `height`, `width`, `image_raw` and `mask_raw`, the last two as PNG, JPEG or TIFF.
    """

    def serialised() -> Iterator[bytes]:
        for index, (image, mask) in enumerate(pairs):
            item = SourceItem("", {index: (image, mask)}, index, "pairs", DataConfig())
            pixels, marks = item.read(Layout())
            assert marks is not None
            mask_file = encoded_of(mask) or encode_values(marks)
            image_content = encoded_of(image) or encode_image(pixels)[0]
            features = _features(pixels.header.size, image_content, mask_file, item.file)
            if classes and not index:
                features |= _notes([], LabelMap(tuple(classes), {}))
            yield records.serialise(features)

    with _staged(epath.Path(path)) as staged:
        write_records(staged, serialised(), "tfrecord")


def _checked(config: DataConfig, source: Any) -> tuple[dict[str, list[Entry]], Reader, LabelMap]:
    catalogue = open_catalogue(config, source)
    reader, entries = examine(catalogue, config)
    stop_if_fatal([*catalogue.problems, *checks.unreadable(entries)], skip=config.skip_problems)
    if not any(entry.facts.mask for entry in entries):
        raise UserError(f"{config.path or 'The data'} {catalogue.why_unlabelled()}")
    labels = _without_ignored(
        decide(checks.tally_of(entries), catalogue.classes, config).holding_out(config)
    )
    entries, problems = checks.sound(entries, labels.values)
    stop_or_warn([*catalogue.problems, *problems], skip=config.skip_problems)
    splits: dict[str, list[Entry]] = {split: [] for split in (UNSPLIT, *SPLITS, _UNLABELLED)}
    for entry in entries:
        splits[entry.split if entry.facts.mask else _UNLABELLED].append(entry)
    return {split: each for split, each in splits.items() if each}, reader, labels


def _without_ignored(labels: LabelMap) -> LabelMap:
    labels = labels.with_ids()
    kept = tuple(name for name in labels.classes if name not in labels.ignored)
    values = replace(labels, anomalies=()).targets(kept)
    return LabelMap(kept, values, () if labels.ignored else labels.colours, labels.anomalies)


@contextlib.contextmanager
def _staged(out: epath.Path) -> Iterator[epath.Path]:
    """A path that becomes `out` once it is complete. Object stores cannot rename folders."""
    if is_remote(out):
        yield out
        return
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    staged = out.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield staged
        staged.replace(out)
    finally:
        if staged.is_dir():
            staged.rmtree()
        staged.unlink(missing_ok=True)


def _encode(
    entry: Entry, reader: Reader, labels: LabelMap, layout: Layout | None
) -> tuple[bytes, str, bytes | None]:
    item = entry.task.item
    marks = reader.marks(item) if entry.facts.mask else None
    if marks is None:
        return *image_file(item, layout), None
    ids = checked_ids(marks, labels)
    return *image_file(item, layout), encode_mask(ids, len(labels.classes), labels.colours)


def checked_ids(marks: Marks, labels: LabelMap) -> Int16[np.ndarray, "height width"]:
    """Of a mask that passed the checks, in which any unknown value lies under no-data."""
    table = [labels.values.get(key, IGNORE) for key in marks.keys.tolist()]
    return marks.paint(np.array(table, np.int16))


def write_example(
    folder: epath.Path, name: str, image: bytes, suffix: str, mask: bytes | None
) -> None:
    """Writes `folder/images/name` and, unless it is unlabelled, `folder/masks/name.png`."""
    name = "/".join(part for part in name.split("/") if part.strip("."))
    write_atomically(f"{folder}/images/{name}{suffix}", image)
    if mask is not None:
        write_atomically(f"{folder}/masks/{name}.png", mask)


def distinct_names(names: Sequence[str]) -> list[str]:
    """For images of several splits that come to share one folder."""
    first: dict[str, int] = {}
    return [
        name if first.setdefault(name.casefold(), index) == index else f"{name}~{index}"
        for index, name in enumerate(names)
    ]


def _write_folder(folder: epath.Path, entries: list[Entry], encode: Encode) -> None:
    names = distinct_names([entry.task.item.name for entry in entries])

    def write(index: int) -> None:
        write_example(folder, names[index], *encode(entries[index]))

    list(in_threads(write, range(len(entries)), "Writing"))


def _write_shards(
    folder: epath.Path, split: str, entries: list[Entry], encode: Encode, labels: LabelMap, to: str
) -> None:
    starts = range(0, len(entries), _SHARD_EXAMPLES)
    for shard, start in enumerate(starts):
        suffix = f"-{shard:05d}-of-{len(starts):05d}" if len(starts) > 1 else ""
        part = _records(entries[start : start + _SHARD_EXAMPLES], encode, labels)
        write_records(folder / f"{split}.{to}{suffix}", part, to)


def _records(entries: list[Entry], encode: Encode, labels: LabelMap) -> Iterator[bytes]:
    notes = _notes([entry.task.item for entry in entries], labels)
    for entry, (image, _, mask) in zip(
        entries, in_threads(encode, entries, "Writing"), strict=True
    ):
        yield records.serialise(
            _features(entry.facts.size, image, mask, entry.task.item.file) | notes
        )
        notes = {}


def _features(
    size: tuple[int, int], image: bytes, mask: bytes | None, file: str
) -> dict[str, bytes | int]:
    if len(image) + len(mask or b"") > MAX_RECORD_BYTES - 2**20:
        raise FileError(file, f"is past the limit of {MAX_RECORD_BYTES:,} bytes for a record.")
    features: dict[str, bytes | int] = {"height": size[0], "width": size[1], "image_raw": image}
    return features | ({} if mask is None else {"mask_raw": mask})


def _notes(items: Sequence[Item], labels: LabelMap) -> dict[str, bytes | int]:
    notes = classes_to_json(labels) | {"version": records.NOTES_VERSION}
    return {records.NOTES: json.dumps(notes | {"names": [item.name for item in items]}).encode()}
