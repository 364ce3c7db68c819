"""Going through a labelled set, for a model's predictions and for files alike."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Integer
from tqdm import tqdm

from jaxseg import sharding
from jaxseg.anomaly.regions import Mask
from jaxseg.data.example import ANOMALY, IGNORE
from jaxseg.data.parallel import in_threads
from jaxseg.errors import unknown
from jaxseg.evaluation import regions
from jaxseg.evaluation.metrics import Evaluation, ImageResult, Tally, measure_image

KEPT_SCORES = 64_000_000
"""For each anomaly score, about how many pixels stay in memory for the region figures."""
_SCORES_KEPT_IN_FULL = 4


class Outcome(NamedTuple):
    """An image's labels, and what was predicted for it."""

    number: int
    truth: Integer[np.ndarray, "height width"]
    mask: Integer[np.ndarray, "height width"] | None
    scores: Mapping[str, Float[np.ndarray, "height width"]]


Visit = Callable[[Sequence[int], Callable[[Outcome], Any]], Iterable[Any]]
"""Applies a function to the outcome of each of these images, and yields results in any order."""
Thresholds = list[tuple[str, str, float]]
"""A score, the purpose of the threshold, and the least value that is flagged."""


def assess(
    visit: Visit,
    images: int,
    classes: Sequence[str],
    scores: Sequence[str],
    *,
    label: str | None = None,
    track: str = "obstacle",
    alarms: Mapping[str, float] | None = None,
) -> Evaluation:
    """Each host takes its share of the images, and all get the total.

    `label` names the progress bar. `alarms` are calibrated thresholds to report on, by score.
    """
    if track not in regions.TRACKS:
        raise unknown("track", track, regions.TRACKS)
    host, hosts = sharding.host_share()
    mine = range(host, images, hosts)

    budget = KEPT_SCORES * _SCORES_KEPT_IN_FULL // max(len(scores), _SCORES_KEPT_IN_FULL)

    def measure(outcome: Outcome) -> ImageResult:
        return measure_image(*outcome, len(classes), budget // len(mine))

    tally, kept = Tally(classes, images, scores), []
    results = visit(mine, measure)
    for result in tqdm(results, label, len(mine), disable=not label or host > 0, unit="image"):
        tally.add(result)
        kept += [_Kept(result.index, result.anomalous, result.peaks)] if scores else []
    evaluation = tally.evaluation(all_hosts=True)
    if not (thresholds := _thresholds(evaluation, alarms or {})):
        return evaluation
    counts = _count_regions(visit, kept, thresholds, regions.TRACKS[track])
    total = sum(map(np.frombuffer, sharding.gather_bytes(counts.tobytes())))
    decisions: dict[str, dict[str, Any]] = {name: {} for name in scores}
    for (name, purpose, least), its in zip(
        thresholds, np.reshape(total, counts.shape), strict=True
    ):
        rates = evaluation.separations[name].rates(least)
        decisions[name][purpose] = rates | regions.region_figures(its)
    for name, threshold in (alarms or {}).items():
        decisions[name]["calibrated"]["threshold"] = threshold
    return dataclasses.replace(evaluation, decisions=decisions)


class _Kept(NamedTuple):
    number: int
    anomalous: bytes
    peaks: dict[str, regions.Peaks]


def _thresholds(evaluation: Evaluation, alarms: Mapping[str, float]) -> Thresholds:
    best = {name: it.best_threshold() for name, it in evaluation.separations.items()}
    return [(name, "regions", least) for name, least in best.items() if least is not None] + [
        (name, "calibrated", float(np.nextafter(np.float32(threshold), np.float32(np.inf))))
        for name, threshold in alarms.items()
    ]


def _count_regions(
    visit: Visit, kept: Sequence[_Kept], thresholds: Thresholds, track: regions.Track
) -> Float[np.ndarray, "thresholds 2 counts"]:
    """An image that flags more pixels than were kept of it is visited again."""

    def count(anomalous: Mask, flagged: Iterable[Mask]) -> np.ndarray:
        return np.array([regions.count_regions(anomalous, each, track) for each in flagged])

    def from_memory(image: _Kept) -> np.ndarray:
        anomalous = regions.unpack(image.anomalous, image.peaks[thresholds[0][0]].shape)
        return count(anomalous, (image.peaks[name].reaching(it) for name, _, it in thresholds))

    def afresh(outcome: Outcome) -> np.ndarray:
        scored = outcome.truth != IGNORE
        flagged = (scored & (outcome.scores[name] >= it) for name, _, it in thresholds)
        return count(outcome.truth == ANOMALY, flagged)

    short = {
        image.number
        for image in kept
        if any(least <= image.peaks[name].floor for name, _, least in thresholds)
    }
    whole = [image for image in kept if image.number not in short]
    total = sum(in_threads(from_memory, whole, "regions"))
    again = tqdm(visit(sorted(short), afresh) if short else (), "regions", len(short), delay=2)
    return np.zeros((len(thresholds), 2, 2 + len(regions.LEVELS))) + total + sum(again)
