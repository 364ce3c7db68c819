"""The region-level figures of SegmentMeIfYouCan (Chan et al. 2021): sIoU, PPV and F1."""

import math
import zlib
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxseg.anomaly.regions import Mask
from jaxseg.postprocess import regions

LEVELS = np.linspace(0.25, 0.75, 11)
"""F1 is the mean over these: a true region needs that sIoU, and a flagged one that PPV."""

Counts = Float[np.ndarray, "2 2+levels"]
"""For true regions and flagged ones: how many, their figures' sum, how many reach each level."""


class Track(NamedTuple):
    """Smaller regions than these do not count."""

    least_true: int
    least_flagged: int


TRACKS = {"obstacle": Track(10, 50), "anomaly": Track(100, 500)}


def count_regions(anomalous: Mask, flagged: Mask, track: Track) -> Counts:
    """`flagged` must be False where the truth is ignored."""
    (true, true_area), (found, found_area) = regions(anomalous), regions(flagged)
    counted, kept = true_area >= track.least_true, found_area >= track.least_flagged
    both = anomalous & flagged
    pairs, shared = np.unique(true[both] * np.int64(len(kept)) + found[both], return_counts=True)
    of_true, of_found = np.divmod(pairs, len(kept))
    # A flagged region is not blamed for what it covers of other true regions.
    stray = found_area - np.bincount(of_found, shared, len(kept))
    matched = counted[of_true] & kept[of_found]
    union = true_area + np.bincount(of_true, stray[of_found] * matched, len(counted))
    siou = np.bincount(of_true, shared * matched, len(counted))[counted] / union[counted]
    right = np.bincount(of_found, shared * matched, len(kept))
    kept &= right + stray > 0
    ppv = right[kept] / (right + stray)[kept]
    return np.array([[len(it), it.sum(), *(it[:, None] >= LEVELS).sum(0)] for it in (siou, ppv)])


def region_figures(counts: Counts) -> dict[str, float | None]:
    """From the sum of images' counts. A figure over no region at all is None."""
    (true, siou), (flagged, ppv) = counts[:, :2].tolist()
    hits, false = counts[0, 2:], flagged - counts[1, 2:]
    return {
        "siou": siou / true if true else None,
        "ppv": ppv / flagged if flagged else None,
        "f1": float(np.mean(2 * hits / (hits + true + false))) if true else None,
    }


class Peaks(NamedTuple):
    """The highest scores of one image, kept until the whole set has settled the threshold."""

    floor: float
    """Every score above this is kept."""
    shape: tuple[int, ...]
    places: bytes
    scores: Float[np.ndarray, " kept"]

    @classmethod
    def of(cls, score: Float[np.ndarray, "height width"], scored: Mask, floor: float) -> Self:
        kept = scored & (score > floor)
        return cls(floor, score.shape, pack(kept), score[kept])

    def reaching(self, threshold: float) -> Mask:
        flagged = unpack(self.places, self.shape)
        flagged[flagged.copy()] = self.scores >= threshold
        return flagged


def pack(mask: Mask) -> bytes:
    return zlib.compress(np.packbits(mask).data, 1)


def unpack(content: bytes, shape: tuple[int, ...]) -> Mask:
    bits = np.frombuffer(zlib.decompress(content), np.uint8)
    return np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape)
