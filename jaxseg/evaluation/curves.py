"""ROC and precision-recall figures over billions of pixels, in a few megabytes.

Scores are kept sorted, and neighbours are merged into one weighted score. A merged group holds at
most a fixed share of the pixels that score above it, so the count above any threshold has a small
relative error, whatever the scores' range and however rare the anomalies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_IMAGE_ERROR = 2e-4
_POOLED_ERROR = 1e-5
_MOST_WAITING = 4_000_000


class Ranking(NamedTuple):
    """Scores in rising order."""

    scores: Float[np.ndarray, " groups"]
    weights: Int[np.ndarray, " groups"] | None = None
    """How many pixels each stands for; None when each is one."""

    def pixels(self) -> int:
        return len(self.scores) if self.weights is None else int(self.weights.sum())

    def counts(self) -> Int[np.ndarray, " groups"]:
        return np.ones(len(self.scores), np.int64) if self.weights is None else self.weights

    def above(self, thresholds: np.ndarray, *, inclusive: bool = True) -> Int[np.ndarray, " n"]:
        """The number of pixels above each threshold."""
        first = np.searchsorted(self.scores, thresholds, "left" if inclusive else "right")
        if self.weights is None:
            return len(self.scores) - first
        return np.append(np.cumsum(self.weights[::-1])[::-1], 0)[first]

    def exceeded_by(self, shares: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """For each share of the pixels, the lowest score that at most that share lies above."""
        ends = np.cumsum(self.counts()[::-1])
        places = np.searchsorted(ends, shares * ends[-1], "right")
        return self.scores[::-1][np.minimum(places, len(ends) - 1)]

    def thinned(self, error: float) -> "Ranking":
        total = self.pixels()
        exact = round(1 / error)
        if len(self.scores) <= exact:
            return self
        growth = np.rint(np.exp(np.arange(np.log(exact), np.log(total), error)))
        ends = np.concatenate([np.arange(exact), growth[growth < total], [total]]).astype(np.int64)
        middles = (ends[:-1] + ends[1:] - 1) // 2
        if self.weights is not None:
            middles = np.searchsorted(np.cumsum(self.weights[::-1]), middles, "right")
        return Ranking(self.scores[::-1][middles][::-1], np.diff(ends)[::-1])


class Pool:
    """One ranking of the pixels of many images."""

    def __init__(self) -> None:
        self._parts = [Ranking(np.empty(0, np.float32))]
        self._waiting = 0

    def add(self, ranking: Ranking) -> None:
        self._parts.append(ranking)
        self._waiting += len(ranking.scores)
        if self._waiting > _MOST_WAITING:
            self._parts, self._waiting = [self.ranking().thinned(_POOLED_ERROR)], 0

    def ranking(self) -> Ranking:
        self._parts = [_merged(self._parts)]
        return self._parts[0]


def _merged(parts: Sequence[Ranking]) -> Ranking:
    if len(parts) == 1:
        return parts[0]
    scores = np.concatenate([part.scores for part in parts])
    order = np.argsort(scores, kind="stable")  # This kind merges sorted runs quickly.
    return Ranking(scores[order], np.concatenate([part.counts() for part in parts])[order])


class Separation(NamedTuple):
    """The scores of anomalous pixels and of known ones."""

    anomalous: Ranking
    known: Ranking

    @classmethod
    def of(cls, anomalous: Float[np.ndarray, " a"], known: Float[np.ndarray, " k"]) -> "Separation":
        return cls(Ranking(np.sort(anomalous)), Ranking(np.sort(known)))

    def thinned(self) -> "Separation":
        # Anomalies are few, and FPR95 hangs on a single one of them, so they are thinned less.
        return Separation(self.anomalous.thinned(_POOLED_ERROR), self.known.thinned(_IMAGE_ERROR))

    def has_both(self) -> bool:
        return bool(len(self.anomalous.scores) and len(self.known.scores))

    def best_threshold(self) -> float | None:
        """Flagging the pixels from this score up gives the highest F1."""
        if not self.has_both():
            return None
        thresholds = self.anomalous.scores
        found, alarms = self.anomalous.above(thresholds), self.known.above(thresholds)
        return float(thresholds[np.argmax(found / (found + alarms + found[0]))])

    def rates(self, threshold: float) -> dict[str, float | None]:
        """The shares of anomalous and of known pixels that score at least `threshold`."""
        return {
            name: float(it.above(np.array(threshold)) / it.pixels()) if len(it.scores) else None
            for name, it in zip(("found", "false_alarms"), self, strict=True)
        }

    def curves(self, points: int = 400) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true and false positive rates and the precision, at falling thresholds."""
        shares = np.linspace(0, 1, points) ** 2
        thresholds = np.unique([ranking.exceeded_by(shares) for ranking in self])[::-1]
        found, alarms = self.anomalous.above(thresholds), self.known.above(thresholds)
        return found / found[-1], alarms / alarms[-1], found / (found + alarms)

    def figures(self) -> dict[str, float] | None:
        """AUROC, AUPR and FPR95 as scikit-learn defines them. None unless both kinds occur."""
        if not self.has_both():
            return None
        thresholds, weights = self.anomalous.scores, self.anomalous.counts()
        found, alarms = self.anomalous.above(thresholds), self.known.above(thresholds)
        alarms_with_half_the_ties = (alarms + self.known.above(thresholds, inclusive=False)) / 2
        known = self.known.pixels()
        return {
            "auroc": float(1 - np.average(alarms_with_half_the_ties, weights=weights) / known),
            "aupr": float(np.average(found / (found + alarms), weights=weights)),
            "fpr95": float(alarms[np.flatnonzero(found / found[0] >= 0.95)[-1]] / known),
        }
