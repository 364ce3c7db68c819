"""From an anomaly map to an answer: which pixels are unknown, and which regions they make."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from jaxseg.errors import UserError

Mask = Bool[np.ndarray, "height width"]


class Alarm(NamedTuple):
    """Calls a pixel unknown where the named score is above the threshold."""

    score: str
    threshold: float
    false_alarms: float
    """The share of known validation pixels that are above it."""


def check_rate(false_alarms: float) -> None:
    if not 0 < false_alarms < 1:
        raise UserError(f"The false-alarm rate is {false_alarms}. Give a share, such as 0.01.")


def list_regions(unknown: Mask, score: Float[np.ndarray, "height width"]) -> list[dict[str, Any]]:
    """Each region's box (left, top, width, height), area, and mean and highest score.

    The most anomalous comes first.
    """
    count, labels, facts, _ = cv2.connectedComponentsWithStats(unknown.astype(np.uint8))
    owners, values = labels[unknown], score[unknown]
    totals, peaks = np.bincount(owners, values, count), np.full(count, -np.inf, values.dtype)
    np.maximum.at(peaks, owners, values)
    regions = [
        {"box": box, "area": area, "score": float(total / area), "peak": float(peak)}
        for (*box, area), total, peak in zip(facts[1:].tolist(), totals[1:], peaks[1:], strict=True)
    ]
    return sorted(regions, key=lambda region: -region["score"])
