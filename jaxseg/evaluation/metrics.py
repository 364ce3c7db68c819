"""Counting one image's hits and misses, and pooling the counts over a data set and over hosts."""

import collections
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Int, Integer

from jaxseg import sharding
from jaxseg.data.example import ANOMALY, IGNORE
from jaxseg.evaluation.curves import Pool, Ranking, Separation
from jaxseg.evaluation.regions import Peaks, pack

ANOMALY_FIGURES = ("auroc", "aupr", "fpr95")
Confusion = Int[np.ndarray, "classes classes+1"]
"""Rows are true classes and columns predicted ones. The last column is for no class at all."""

_EXACT_IN_FLOAT32 = 2**24


def confusion_matrix(
    truth: Integer[np.ndarray, "height width"],
    predicted: Integer[np.ndarray, "height width"],
    classes: int,
) -> Confusion:
    """Pixels whose truth is negative are left out; a negative prediction is a miss."""
    dtype = np.dtype(np.uint8 if classes < 253 else np.uint16)
    # As unsigned numbers, negative labels lie past the classes.
    rows = truth.astype(dtype).ravel()
    columns = np.minimum(predicted.astype(dtype).ravel(), dtype.type(classes))
    counts = np.zeros((classes, classes + 1), np.int64)
    for start in range(0, len(rows), _EXACT_IN_FLOAT32):
        pair = [ids[None, start : start + _EXACT_IN_FLOAT32] for ids in (rows, columns)]
        part = cv2.calcHist(pair, [0, 1], None, counts.shape, [0, classes, 0, classes + 1])
        counts += part.reshape(counts.shape).astype(np.int64)
    return counts


def class_iou(confusion: Confusion) -> Float[np.ndarray, " classes"]:
    """NaN for a class that is neither present nor predicted."""
    hits = confusion.diagonal()
    union = confusion.sum(1) + confusion.sum(0)[:-1] - hits
    return np.divide(hits, union, out=np.full(len(hits), np.nan), where=union > 0)


def mean_iou(confusion: Confusion) -> float:
    return float(np.nanmean(class_iou(confusion))) if confusion.any() else np.nan


@dataclass(frozen=True)
class ImageResult:
    index: int
    confusion: Confusion
    separations: dict[str, Separation]
    figures: dict[str, dict[str, float]]
    anomalous: bytes = b""
    """Where the true anomalies are, packed."""
    peaks: dict[str, Peaks] = field(default_factory=dict)


def measure_image(
    index: int,
    truth: Integer[np.ndarray, "height width"],
    predicted: Integer[np.ndarray, "height width"] | None,
    scores: Mapping[str, Float[np.ndarray, "height width"]],
    classes: int,
    kept: int = 0,
) -> ImageResult:
    """The part of an evaluation that costs time for each pixel. Safe to call from threads.

    Of each score, the result's `peaks` hold what lies above all but `kept` known pixels.
    """
    confusion = np.zeros((classes, classes + 1), np.int64)
    if predicted is not None:
        confusion = confusion_matrix(truth, predicted, classes)
    if not scores:
        return ImageResult(index, confusion, {}, {})
    anomalous, scored = truth == ANOMALY, truth != IGNORE
    known = scored & ~anomalous
    separations, figures, peaks = {}, {}, {}
    for name, score in scores.items():
        whole = Separation.of(score[anomalous], score[known])
        separations[name] = whole.thinned()
        if found := whole.figures():
            figures[name] = found
        floor = whole.known.scores[-kept - 1] if kept < len(whole.known.scores) else -np.inf
        peaks[name] = Peaks.of(score, scored, float(floor))
    return ImageResult(index, confusion, separations, figures, pack(anomalous), peaks)


@dataclass(frozen=True)
class Evaluation:
    classes: Sequence[str]
    confusion: Confusion
    image_miou: Float[np.ndarray, " images"]
    """NaN for an image with no labelled pixel."""
    separations: dict[str, Separation]
    """For each anomaly score, the pooled pixels."""
    image_figures: dict[str, Float[np.ndarray, "images 3"]]
    """For each anomaly score, `ANOMALY_FIGURES`; NaN for an image that lacks anomalies."""
    decisions: dict[str, dict[str, dict[str, float | None]]] = field(default_factory=dict)
    """For each anomaly score, the figures at a threshold: `regions` and `calibrated`."""

    def summary(self) -> dict[str, Any]:
        """What `--json` prints. A figure that the data cannot give is None."""
        iou = zip(self.classes, class_iou(self.confusion), strict=True)
        pixels = self.confusion.sum()
        return {
            "images": len(self.image_miou),
            "miou": mean_iou(self.confusion) if pixels else None,
            "pixel_accuracy": float(self.confusion.trace() / pixels) if pixels else None,
            "iou": {name: float(value) for name, value in iou if not np.isnan(value)},
            "anomaly": {
                name: (separation.figures() or dict.fromkeys(ANOMALY_FIGURES))
                | {"per_image": self._mean_over_images(name)}
                | self.decisions.get(name, {})
                for name, separation in self.separations.items()
                if separation.has_both() or self.decisions.get(name)
            },
        }

    def _mean_over_images(self, score: str) -> dict[str, float | None]:
        columns = (column[~np.isnan(column)] for column in self.image_figures[score].T)
        means = (float(column.mean()) if len(column) else None for column in columns)
        return dict(zip(ANOMALY_FIGURES, means, strict=True))


class Tally:
    """Adds up the results of this host's images."""

    def __init__(self, classes: Sequence[str], images: int, scores: Sequence[str] = ()) -> None:
        self._classes, self._scores = classes, scores
        self._confusion = np.zeros((len(classes), len(classes) + 1), np.int64)
        self._miou = np.full(images, np.nan)
        self._figures = np.full((len(scores), images, len(ANOMALY_FIGURES)), np.nan)
        self._pools: dict[tuple[str, str], Pool] = collections.defaultdict(Pool)

    def add(self, result: ImageResult) -> None:
        self._confusion += result.confusion
        self._miou[result.index] = mean_iou(result.confusion)
        for name, separation in result.separations.items():
            for kind, ranking in separation._asdict().items():
                self._pools[name, kind].add(ranking)
        for name, figures in result.figures.items():
            self._figures[self._scores.index(name), result.index] = list(figures.values())

    def evaluation(self, *, all_hosts: bool = False) -> Evaluation:
        """With `all_hosts`, every host must call this once, and gets the total."""
        if all_hosts and sharding.host_share()[1] > 1:
            # Added up in one order everywhere, so that all hosts hold the very same figures.
            total = Tally(self._classes, len(self._miou), self._scores)
            for content in sharding.gather_bytes(self._to_bytes()):
                total._add_bytes(content)
            return total.evaluation()
        separations = {
            name: Separation(*(self._pools[name, kind].ranking() for kind in Separation._fields))
            for name in self._scores
        }
        figures = dict(zip(self._scores, self._figures, strict=True))
        return Evaluation(self._classes, self._confusion, self._miou, separations, figures)

    def _to_bytes(self) -> bytes:
        arrays = {"confusion": self._confusion, "miou": self._miou, "figures": self._figures}
        for (name, kind), pool in self._pools.items():
            ranking = pool.ranking()
            arrays[f"scores/{name}/{kind}"] = ranking.scores
            arrays[f"weights/{name}/{kind}"] = ranking.counts()
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    def _add_bytes(self, content: bytes) -> None:
        other = np.load(io.BytesIO(content))
        self._confusion += other["confusion"]
        # Each image has a figure on one host and NaN on the rest.
        self._miou = np.fmax(self._miou, other["miou"])
        self._figures = np.fmax(self._figures, other["figures"])
        for key in other.files:
            if key.startswith("scores/"):
                _, name, kind = key.split("/")
                self._pools[name, kind].add(Ranking(other[key], other[f"weights/{name}/{kind}"]))
