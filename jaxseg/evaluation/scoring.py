"""Scoring masks and anomaly maps that any tool wrote."""

import collections
import io
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile
from etils import epath
from jaxtyping import Float, Int
from tqdm import tqdm

from jaxseg import data as datasets
from jaxseg.data.formats.listing import list_tree
from jaxseg.data.problems import FileError, blame
from jaxseg.data.splits import Block
from jaxseg.errors import UserError
from jaxseg.evaluation.measuring import data_config
from jaxseg.evaluation.metrics import ImageResult, Tally, measure_image
from jaxseg.inference import outputs, pipeline


def score(predictions: epath.PathLike, data: Any) -> dict[str, Any]:
    """The figures of `evaluate` for a folder laid out as `predict` writes one.

    `data` is a path, a `DataConfig`, or your own arrays or Grain source.
    """
    config, source = data_config(data)
    chosen = datasets.open_for_evaluation(config, None, source=source)
    examples, classes = chosen.examples, chosen.schema.classes
    masks, maps = _find(predictions)
    masks, maps = (masks if chosen.has_classes else None), (maps if chosen.has_anomalies else {})
    if not (masks or maps):
        wanted = "masks (.png or .tif)" if chosen.has_classes else "anomaly maps in anomaly/"
        raise UserError(f"{predictions} holds no {wanted}.")
    items = examples.items
    mask_files = masks and [masks.of(item) for item in items]
    map_files = {name: [files.of(item) for item in items] for name, files in maps.items()}

    def measure(index: int) -> ImageResult:
        truth, item = examples.mask(index), items[index]
        mask = None
        if mask_files:
            ids = _fitted(datasets.read_mask_values, mask_files[index], item, truth)
            mask = _class_indices(ids, chosen.schema, mask_files[index])
        scores = {
            name: _fitted(_read_score, files[index], item, truth)
            for name, files in map_files.items()
        }
        for name, values in scores.items():
            if np.isnan(values[truth != datasets.IGNORE]).any():
                raise FileError(map_files[name][index], "holds NaN at labelled pixels.")
        return measure_image(index, truth, mask, scores, len(classes))

    tally = Tally(classes, len(items), list(maps))
    results = pipeline.read_ahead(measure, range(len(items)))
    for result in tqdm(results, "score", len(items), unit="image"):
        tally.add(result)
    return tally.evaluation().summary() | {"split": chosen.split_name}


class _Files:
    """Finds an image's file among many, whichever folder the tool took as its input."""

    def __init__(self, folder: str, files: dict[str, str]) -> None:
        """`files` maps each name below `folder`, without its suffix, to the path."""
        self._folder, self._files = folder, files
        self._claimed: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._files)

    def of(self, item: Any) -> str:
        item = item.whole if isinstance(item, Block) else item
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


def _fitted(read: Any, file: str, item: Any, truth: np.ndarray) -> np.ndarray:
    values = read(file)
    size = item.whole.header().size if isinstance(item, Block) else truth.shape
    if values.shape != size:
        raise FileError(file, f"has shape {values.shape}, but its labels have {size}.")
    return values[item.window.slices] if isinstance(item, Block) else values


def _read_score(file: str) -> Float[np.ndarray, "height width"]:
    with blame(file, "an anomaly map"):
        content = io.BytesIO(epath.Path(file).read_bytes())
        return np.squeeze(np.load(content) if file.endswith(".npy") else tifffile.imread(content))


def _class_indices(
    ids: Int[np.ndarray, "height width"], schema: datasets.Schema, file: str
) -> Int[np.ndarray, "height width"]:
    """No-data and held-out classes count as misses."""
    count = outputs.id_count(schema)
    no_data = np.iinfo(outputs.id_type(count)).max
    if (
        count == 2
        and ids.max() == no_data
        and not (ids == 1).any()
        and not outputs.declares_no_data(file)
    ):
        ids = ids // no_data  # Other tools save two classes as black and white.
    if (foreign := (ids < 0) | ((ids >= count) & (ids != no_data))).any():
        raise FileError(file, f"holds {ids[foreign][0]}, but class ids run from 0 to {count - 1}.")
    table = np.full(no_data + 1, datasets.IGNORE, np.int16)
    table[list(schema.output_ids)] = range(len(schema.classes))
    return table.take(ids)
