"""A search for post-processing that helps on validation data, stored with the run.

It goes through the kinds of step in order and keeps the best of each, if any helps. A step must
raise mIoU on both halves of the images, so that one lucky image cannot carry it.
"""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float16, Int, Int16
from tqdm import tqdm

from jaxseg import data as datasets
from jaxseg import postprocess, sharding
from jaxseg.data.formats import open_catalogue
from jaxseg.data.parallel import read_ahead
from jaxseg.errors import UserError
from jaxseg.evaluation.fit_data import data_config, find_training_data
from jaxseg.evaluation.measuring import open_data
from jaxseg.evaluation.metrics import class_iou, confusion_matrix, mean_iou
from jaxseg.inference import Prediction, Predictor, load
from jaxseg.inference.loading import TUNED_STEPS
from jaxseg.postprocess import Step
from jaxseg.runs import Run

Halves = Int[np.ndarray, "2 classes classes+1"]
"""The confusion matrices of the first and the second half of the images."""

_STAGES = tuple(
    tuple(step for text in stage.split() for step in postprocess.parse(text))
    for stage in (
        "threshold:0.2 threshold:0.3 threshold:0.4 threshold:0.6 threshold:0.7 "
        "threshold:0.3:0.7 threshold:0.4:0.6 threshold:0.5:0.8",
        "close:1 close:3 close:7",
        "open:1 open:3",
        "dilate:1 dilate:2 erode:1 erode:2",
        "fill_holes:150 fill_holes",
        "min_area:30 min_area:150 min_area:600",
        "hull polygon:2 rectangle rotated_rectangle",
    )
)
_LEAST_GAIN = 0.001
_MOST_PIXELS, _MOST_BYTES = 2**26, 2**31

logger = logging.getLogger(__name__)


class Sample(NamedTuple):
    truth: Int16[np.ndarray, "height width"]
    mask: Int16[np.ndarray, "height width"]
    probabilities: Float16[np.ndarray, "height width classes"]


def tune(*runs: epath.PathLike, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Picks thresholds and steps for a run or an ensemble, which `load` then applies.

    Args:
        runs: Run folders.
        data: A path, a `DataConfig`, or your own arrays or Grain source. By default the run's.
            Its validation images are used, never its test split.
        settings: As for `load`. The result holds for these `tta`, `scales` and `weights` alone.

    Returns:
        `steps` as text, the number of `images`, and their mIoU `before` and `after`.
    """
    settings["postprocess"] = "none"
    predictor = load(*runs, **settings)
    examples = _validation(predictor.runs, data)

    def search_and_store() -> dict[str, Any]:
        samples = _samples(predictor, examples)
        steps, before, after = search(samples)
        found = {"steps": postprocess.to_text(steps), "images": len(samples)}
        found |= {"before": before, "after": after}
        assert predictor.side_files is not None
        predictor.side_files.write(TUNED_STEPS, found)
        return found

    found = sharding.on_leader(search_and_store)
    steps, schema = postprocess.parse(found["steps"]), predictor.schema
    return found | {"steps": postprocess.to_text(steps, schema.classes, schema.output_ids)}


def search(samples: Sequence[Sample]) -> tuple[list[Step], float, float]:
    """The steps that help, and the mIoU without and with them."""
    start = best = _counts(samples, ())
    if not start.any():
        raise UserError("The validation images have no labelled pixel to tune on.")
    kept = []
    for stage in tqdm(_STAGES, "search", leave=False):
        trials = [trial for step in stage for trial in _trials(samples, step, best)]
        if helpful := [trial for trial in trials if _helps(trial[1], best)]:
            step, best = max(helpful, key=lambda trial: mean_iou(trial[1].sum(0)))
            samples = [it._replace(mask=_applied([step], it)) for it in samples]
            kept.append(step)
    return kept, mean_iou(start.sum(0)), mean_iou(best.sum(0))


def _trials(samples: Sequence[Sample], step: Step, best: Halves) -> Iterator[tuple[Step, Halves]]:
    """The step on every class, and then on just those that it did good to."""
    counts = _counts(samples, [step])
    yield step, counts
    gains = np.nan_to_num([class_iou(a) - class_iou(b) for a, b in zip(counts, best, strict=True)])
    gained = [int(it) for it in np.flatnonzero((gains >= 0).all(0) & gains.any(0)) if it > 0]
    if 0 < len(gained) < gains.shape[1] - 1:
        narrower = dataclasses.replace(step, classes=tuple(gained))
        yield narrower, _counts(samples, [narrower])


def _helps(counts: Halves, best: Halves) -> bool:
    worse = any(mean_iou(a) <= mean_iou(b) for a, b in zip(counts, best, strict=True))
    return not worse and mean_iou(counts.sum(0)) >= mean_iou(best.sum(0)) + _LEAST_GAIN


def _applied(steps: Sequence[Step], sample: Sample) -> np.ndarray:
    return postprocess.apply(steps, sample.mask, sample.probabilities, nodata=datasets.IGNORE)


def _counts(samples: Sequence[Sample], steps: Sequence[Step]) -> Halves:
    classes = samples[0].probabilities.shape[-1]
    halves = np.zeros((2, classes, classes + 1), np.int64)
    matrices = read_ahead(
        lambda it: confusion_matrix(it.truth, _applied(steps, it), classes), samples
    )
    for index, matrix in enumerate(matrices):
        halves[2 * index // len(samples)] += matrix
    return halves


def _samples(predictor: Predictor, examples: datasets.Split) -> list[Sample]:
    """Predictions for as many of the images, evenly spread, as time and memory allow."""
    pixels = sum(map(math.prod, examples.sizes))
    most = min(_MOST_PIXELS, _MOST_BYTES // (2 * len(predictor.schema.classes) + 6))
    chosen = range(0, len(examples), math.ceil(pixels / most))

    def keep(index: int, example: datasets.Example, it: Prediction) -> tuple[int, Sample]:
        assert example.mask is not None
        assert it.probabilities is not None
        return index, Sample(example.mask, it.mask, it.probabilities.astype(np.float16))

    results = predictor.map(examples, keep, indices=chosen, probabilities=True)
    found = dict(tqdm(results, "validation", len(chosen), unit="image"))
    return [found[index] for index in chosen]


def _validation(runs: Sequence[Run], given: Any) -> datasets.Split:
    config, source = data_config(given)
    if config.split == "auto":
        is_given = config.path or source is not None
        catalogue = open_catalogue(config if is_given else runs[0].config.data, source)
        if catalogue.labelled("validation"):
            config = dataclasses.replace(config, split="validation")
        elif catalogue.labelled("test"):
            if not catalogue.labelled("train", "all"):
                raise UserError("The data has only a test split. Pass validation images as --data.")
            return find_training_data(runs[0], given if is_given else None).validation
    return open_data(runs, config, source).examples
