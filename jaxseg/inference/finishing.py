"""From the network's maps to the answer: no-data, post-processing and unknown pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int16

from jaxseg import anomaly, postprocess
from jaxseg.data.example import ANOMALY, IGNORE
from jaxseg.inference import sheets
from jaxseg.inference.canvas import Size
from jaxseg.inference.resampling import Source, resample, row_of
from jaxseg.inference.sheets import Allocate, Block, Plane

_MOST_PIXELS_AT_ONCE = 4096**2
_BLOCK, _MARGIN = 2048, 256


@dataclass(frozen=True)
class Prediction:
    mask: Int16[np.ndarray, "height width"]
    """Indices into the schema's classes, `IGNORE` for no data, and `ANOMALY` past an alarm."""
    scores: dict[str, Float[np.ndarray, "height width"]]
    """Anomaly maps by name, NaN where the image has no data."""
    probabilities: Float[np.ndarray, "height width classes"] | None = None
    """Before post-processing, NaN where the image has no data."""


class Request(NamedTuple):
    scorer: anomaly.Scorer
    probabilities: bool
    steps: Sequence[postprocess.Step]
    alarm: anomaly.Alarm | None

    @property
    def outputs(self) -> tuple[str, ...]:
        """What must reach the host, besides the scores."""
        wanted = self.probabilities or postprocess.needs_probabilities(self.steps)
        return ("mask", "probabilities") if wanted else ("mask",)


def finish_image(
    sources: Sequence[Source],
    size: Size,
    valid: Plane | None,
    request: Request,
    allocate: Allocate = np.empty,
) -> Prediction:
    maps, row = sources[0].maps, sources[0].row
    if "mask" not in maps:
        maps = resample(sources, size, request.outputs, allocate)
    elif row is not None:
        maps = {name: values[sheets.whole(size)] for name, values in row_of(maps, row).items()}
    return _finish(maps, valid, request, allocate)


def _finish(
    maps: dict[str, Plane], valid: Plane | None, request: Request, allocate: Allocate
) -> Prediction:
    """Maps on disk that are too large to post-process at once go in blocks, with a margin."""
    size = maps["mask"].shape[0], maps["mask"].shape[1]
    planes: dict[str, Any] = {}
    if isinstance(maps["mask"], np.ndarray):
        planes |= _finish_block(maps, valid, request, sheets.whole(size))
    else:
        at_once = request.steps and math.prod(size) <= _MOST_PIXELS_AT_ONCE
        margin = _MARGIN if request.steps else 0
        for block in sheets.blocks(size, max(size) if at_once else _BLOCK):
            rows, columns = (slice(max(it.start - margin, 0), it.stop + margin) for it in block)
            own = sheets.moved(block, -rows.start, -columns.start)
            done = _finish_block(maps, valid, request, (rows, columns))
            sheets.store(
                planes, {name: it[own] for name, it in done.items()}, block, size, allocate
            )
    scores = {name: planes[name] for name in request.scorer.names}
    return Prediction(planes["mask"], scores, planes.get("probabilities"))


def _finish_block(
    maps: dict[str, Plane], valid: Plane | None, request: Request, block: Block
) -> dict[str, np.ndarray]:
    found = {name: plane[block] for name, plane in maps.items()}
    mask, probabilities = found.pop("mask").astype(np.int16), found.get("probabilities")
    if not request.probabilities:
        found.pop("probabilities", None)
    if valid is not None and (gap := ~valid[block]).any():
        mask[gap] = IGNORE
        for name in found:
            found[name] = found[name].copy()
            found[name][gap] = np.nan
    if request.steps:
        mask = postprocess.apply(request.steps, mask, probabilities, nodata=IGNORE)
    if request.alarm is not None:
        mask[found[request.alarm.score] > request.alarm.threshold] = ANOMALY
    return found | {"mask": mask}
