"""Scoring masks and anomaly maps that any tool wrote."""

import collections
import dataclasses
import io
import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tifffile
from etils import epath
from jaxtyping import Float, Int

from jaxseg import data as datasets
from jaxseg.data.catalogue import Item
from jaxseg.data.formats.listing import list_tree
from jaxseg.data.parallel import read_ahead
from jaxseg.data.problems import FileError, blame
from jaxseg.errors import UserError
from jaxseg.evaluation.fit_data import data_config
from jaxseg.evaluation.metrics import Evaluation
from jaxseg.evaluation.passes import Outcome, assess
from jaxseg.files import has_tiff_suffix, path_endings
from jaxseg.inference import outputs
from jaxseg.ops.runtime import start_runtime

_FOREIGN = -100
_ANOMALY_CLASS = "anomaly"
_NO_ANOMALIES = (
    "The labels mark no anomalies, so the anomaly maps cannot be scored.\n"
    "Name held-out classes in --config.data.anomaly_classes or, if masks mark only anomalies, "
    "pass --config.data.mask_encoding=anomalies."
)

logger = logging.getLogger(__name__)


def score(predictions: epath.PathLike, data: Any, *, track: str = "obstacle") -> dict[str, Any]:
    """The figures of `evaluate` for a folder laid out as `predict` writes one.

    `data` is a path, a `DataConfig`, or your own arrays or Grain source.
    """
    start_runtime()
    config, source = data_config(data)
    masks, maps = _find(predictions)
    chosen = datasets.open_for_evaluation(config, None, source=source)
    if maps and not chosen.has_anomalies and _ANOMALY_CLASS in chosen.schema.classes:
        config = dataclasses.replace(config, anomaly_classes=(_ANOMALY_CLASS,))
        chosen = datasets.open_for_evaluation(config, None, source=source)
    if maps and not chosen.has_anomalies:
        if not masks:
            raise UserError(_NO_ANOMALIES)
        logger.warning(_NO_ANOMALIES)
        maps = {}
    has_masks = chosen.has_classes and bool(masks)
    if not (has_masks or maps):
        wanted = "masks (.png, .tif)" if chosen.has_classes else "maps (.tif, .npy) in anomaly/"
        raise UserError(f"{predictions} holds no {wanted}.")
    examples, classes = chosen.examples, chosen.schema.classes
    items = examples.items
    mask_files = [masks.of(item) for item in items] if has_masks else []
    map_files = {name: [files.of(item) for item in items] for name, files in maps.items()}
    counts_white = _may_be_black_and_white(mask_files, chosen.schema)

    def read(index: int) -> Outcome:
        truth, mask = examples.mask(index), None
        assert truth is not None
        if mask_files:
            ids = _fitted(datasets.read_mask_values, mask_files[index], truth)
            mask = _class_indices(ids, chosen.schema, counts_white, mask_files[index])
        scores = {name: _fitted(_read_score, it[index], truth) for name, it in map_files.items()}
        for name, values in scores.items():
            if (np.isnan(values) & (truth != datasets.IGNORE)).any():
                raise FileError(map_files[name][index], "holds NaN at labelled pixels.")
        return Outcome(index, truth, mask, scores)

    def visit(indices: Sequence[int], finish: Callable[[Outcome], Any]) -> Iterator[Any]:
        return read_ahead(lambda index: finish(read(index)), indices)

    counted = (*classes, "white") if counts_white else classes
    evaluation = assess(visit, len(items), counted, list(maps), label="score", track=track)
    if counts_white:
        evaluation = _with_white_settled(evaluation, chosen.schema)
    return evaluation.summary() | {"split": chosen.split_name}


class _Files:
    """Finds an image's file among many, whichever folder the tool took as its input."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[str, list[str]] = collections.defaultdict(list)
        self._claimed: dict[str, str] = {}

    def add(self, name: str, path: str) -> None:
        """`name` is the path below the folder, without its suffix."""
        self._files[name].append(path)

    def first(self) -> str:
        return next(iter(self._files.values()))[0]

    def __len__(self) -> int:
        return len(self._files)

    def of(self, item: Item) -> str:
        place = posixpath.splitext(item.paths[0])[0] if len(item.paths) == 1 else item.name
        for name in (*path_endings(place), *path_endings(item.name)):
            if name in self._files and self._claimed.setdefault(name, item.name) == item.name:
                file, *rivals = self._files[name]
                if rivals:
                    raise FileError(file, f"and {rivals[0]} are for one image. Remove one.")
                return file
        raise UserError(
            f"{self._folder} has no prediction for {item.file}.\n"
            "To score another split, pass --config.data.split=train, validation or all."
        )


def _find(folder: epath.PathLike) -> tuple[_Files, dict[str, _Files]]:
    """The masks, and the maps of each anomaly score."""
    tree = list_tree(folder)
    masks = _Files(tree.root)
    maps: dict[str, _Files] = {}
    for below, file in tree.files(".png", ".tif", ".tiff", ".npy"):
        name, path = posixpath.join(below, posixpath.splitext(file)[0]), tree.path(below, file)
        top, _, rest = name.partition("/")
        if rest and top.partition("_")[0] == outputs.ANOMALY_FOLDER and not file.endswith(".png"):
            maps.setdefault(top, _Files(f"{tree.root}/{top}")).add(rest, path)
        elif not file.endswith(".npy"):
            masks.add(name, path)
    return masks, {outputs.score_name(files.first()) or top: files for top, files in maps.items()}


def _fitted(read: Callable[[str], np.ndarray], file: str, truth: np.ndarray) -> np.ndarray:
    values = read(file)
    if values.shape != truth.shape:
        raise FileError(file, f"has shape {values.shape}, but its labels have {truth.shape}.")
    return values


def _read_score(file: str) -> Float[np.ndarray, "height width"]:
    with blame(file, "an anomaly map"):
        content = io.BytesIO(epath.Path(file).read_bytes())
        values = np.load(content) if file.endswith(".npy") else tifffile.imread(content)
        return np.squeeze(values).astype(np.promote_types(values.dtype, np.float32), copy=False)


def _may_be_black_and_white(files: Sequence[str], schema: datasets.Schema) -> bool:
    """Other tools save two classes as 0 and 255."""
    if not files or outputs.id_count(schema) != 2:
        return False
    return not (has_tiff_suffix(files[0]) and outputs.is_like_ours(files[0]))


def _with_white_settled(evaluation: Evaluation, schema: datasets.Schema) -> Evaluation:
    """255 was counted as a last class. It stands for 1, or is no-data if any mask holds a 1."""
    white = len(schema.classes)
    confusion = np.delete(evaluation.confusion[:white], white, axis=1)
    is_second = schema.output_ids[-1] == 1 and not confusion[:, white - 1].any()
    confusion[:, white - 1 if is_second else -1] += evaluation.confusion[:white, white]
    return dataclasses.replace(evaluation, classes=schema.classes, confusion=confusion)


def _class_indices(
    ids: Int[np.ndarray, "height width"], schema: datasets.Schema, counts_white: bool, file: str
) -> Int[np.ndarray, "height width"]:
    """No-data, held-out classes and our own `unknown`, one past the last id, count as misses."""
    count, classes = outputs.id_count(schema), len(schema.classes)
    no_data = np.iinfo(outputs.id_type(count)).max
    table = np.full(no_data + 2, _FOREIGN, np.int16)
    table[:count], table[no_data] = datasets.IGNORE, classes if counts_white else datasets.IGNORE
    table[list(schema.output_ids)] = range(classes)
    indices = table.take(ids, mode="clip")
    if ids.min() < 0 or indices.min() == _FOREIGN:
        foreign = ids[(ids < 0) | (indices == _FOREIGN)]
        if not (outputs.is_like_ours(file) and (foreign == count).all()):
            raise FileError(file, f"holds {foreign[0]}, but class ids run from 0 to {count - 1}.")
    return np.maximum(indices, datasets.IGNORE)
