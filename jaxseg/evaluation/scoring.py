"""Scoring masks and anomaly maps that any tool wrote."""

import collections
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
from jaxseg.data.problems import FileError, blame
from jaxseg.errors import UserError
from jaxseg.evaluation.fit_data import data_config
from jaxseg.evaluation.passes import Outcome, assess
from jaxseg.inference import outputs, pipeline
from jaxseg.ops.runtime import start_runtime

logger = logging.getLogger(__name__)


def score(predictions: epath.PathLike, data: Any, *, track: str = "obstacle") -> dict[str, Any]:
    """The figures of `evaluate` for a folder laid out as `predict` writes one.

    `data` is a path, a `DataConfig`, or your own arrays or Grain source.
    """
    start_runtime()
    config, source = data_config(data)
    masks, maps = _find(predictions)
    chosen = datasets.open_for_evaluation(config, None, source=source, has_anomaly_maps=bool(maps))
    examples, classes = chosen.examples, chosen.schema.classes
    if maps and not chosen.has_anomalies:
        logger.warning(
            "The labels mark no anomalies, so the anomaly maps are not scored. "
            "Name held-out classes in --config.data.anomaly_classes or, if masks mark only "
            "anomalies, pass --config.data.mask_encoding=anomalies."
        )
    masks, maps = (masks if chosen.has_classes else None), (maps if chosen.has_anomalies else {})
    if not (masks or maps):
        wanted = "masks (.png or .tif)" if chosen.has_classes else "anomaly maps in anomaly/"
        raise UserError(f"{predictions} holds no {wanted}.")
    items = examples.items
    mask_files = masks and [masks.of(item) for item in items]
    map_files = {name: [files.of(item) for item in items] for name, files in maps.items()}

    def read(index: int) -> Outcome:
        truth, mask = examples.mask(index), None
        if mask_files:
            ids = _fitted(datasets.read_mask_values, mask_files[index], truth)
            mask = _class_indices(ids, chosen.schema, mask_files[index])
        scores = {name: _fitted(_read_score, it[index], truth) for name, it in map_files.items()}
        for name, values in scores.items():
            if (np.isnan(values) & (truth != datasets.IGNORE)).any():
                raise FileError(map_files[name][index], "holds NaN at labelled pixels.")
        return Outcome(index, truth, mask, scores)

    def visit(indices: Sequence[int], finish: Callable[[Outcome], Any]) -> Iterator[Any]:
        return pipeline.read_ahead(lambda index: finish(read(index)), indices)

    evaluation = assess(visit, len(items), classes, list(maps), label="score", track=track)
    return evaluation.summary() | {"split": chosen.split_name}


class _Files:
    """Finds an image's file among many, whichever folder the tool took as its input."""

    def __init__(self, folder: str, files: dict[str, str]) -> None:
        """`files` maps each name below `folder`, without its suffix, to the path."""
        self._folder, self._files = folder, files
        self._claimed: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._files)

    def of(self, item: Item) -> str:
        place = posixpath.splitext(item.paths[0])[0] if len(item.paths) == 1 else item.name
        for name in (*_endings(place), *_endings(item.name)):
            if name in self._files and self._claimed.setdefault(name, item.name) == item.name:
                return self._files[name]
        raise UserError(f"{self._folder} has no prediction for {item.name}.")


def _endings(path: str) -> Sequence[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _find(folder: epath.PathLike) -> tuple[_Files, dict[str, _Files]]:
    """The masks, and the maps of each anomaly score."""
    tree = list_tree(folder)
    masks, maps = {}, collections.defaultdict(dict)  # type: ignore[var-annotated]
    for below, file in tree.files(".png", ".tif", ".tiff", ".npy"):
        name, path = posixpath.join(below, posixpath.splitext(file)[0]), tree.path(below, file)
        top, _, rest = name.partition("/")
        if rest and top.partition("_")[0] == outputs.ANOMALY_FOLDER and not file.endswith(".png"):
            maps[top][rest] = path
        elif not file.endswith(".npy"):
            masks[name] = path
    return _Files(tree.root, masks), {
        outputs.score_name(next(iter(files.values()))) or top: _Files(f"{tree.root}/{top}", files)
        for top, files in maps.items()
    }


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


def _class_indices(
    ids: Int[np.ndarray, "height width"], schema: datasets.Schema, file: str
) -> Int[np.ndarray, "height width"]:
    """No-data, held-out classes and our own `unknown`, one past the last id, count as misses."""
    count = outputs.id_count(schema)
    no_data = np.iinfo(outputs.id_type(count)).max
    if (
        count == 2
        and ids.max() == no_data
        and not (ids == 1).any()
        and not outputs.declares_no_data(file)
    ):
        ids = ids // no_data  # Other tools save two classes as black and white.
    foreign = (ids < 0) | ((ids >= count) & (ids != no_data))
    if foreign.any() and not (outputs.declares_no_data(file) and (ids[foreign] == count).all()):
        raise FileError(file, f"holds {ids[foreign][0]}, but class ids run from 0 to {count - 1}.")
    table = np.full(no_data + 1, datasets.IGNORE, np.int16)
    table[list(schema.output_ids)] = range(len(schema.classes))
    return table.take(ids)
