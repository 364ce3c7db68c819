"""Choosing K by the gap statistic (Tibshirani, Walther and Hastie 2001)."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxseg.clustering.lloyd import Distance, Points, rough_kmeans, rough_size, unit

_REFERENCES = 10
_TRIES = 4
"""Real data has worse local minima than uniform data, and one would look like a dip in the gap."""


@dataclass(frozen=True)
class GapCurve:
    """Entry i is for K = i + 1."""

    gaps: Float[np.ndarray, " max_k"]
    errors: Float[np.ndarray, " max_k"]

    @property
    def k(self) -> int:
        """The smallest K whose gap is within a standard error of the next one's, else the last."""
        enough = self.gaps[:-1] >= self.gaps[1:] - self.errors[1:]
        return int(np.argmax(np.append(enough, True))) + 1

    @property
    def at_limit(self) -> bool:
        """Whether the gap was still rising, so that `k` is only the top of the range searched."""
        return self.k == len(self.gaps)


def gap_statistic(
    points: Points, max_k: int = 20, *, distance: Distance = "euclidean", seed: int = 0
) -> GapCurve:
    """Compares the log inertia of a sample with that of uniform points in its principal box."""
    generator = np.random.default_rng(seed)
    size = min(len(points), rough_size(max_k))
    sample = points[generator.choice(len(points), size, replace=False)]
    sample = (unit(sample) if distance == "cosine" else sample).astype(float)
    mean = sample.mean(0)
    axes = np.linalg.svd(sample - mean, full_matrices=False)[2]
    turned = (sample - mean) @ axes.T
    references = generator.uniform(turned.min(0), turned.max(0), (_REFERENCES, *turned.shape))
    inertias = [
        [rough_kmeans(each, k, max_k, distance, generator)[1] for k in range(1, max_k + 1)]
        for each in (*[sample] * _TRIES, *(references @ axes + mean))
    ]
    # A perfect fit has no logarithm, and what is under the floor is rounding.
    logs = np.log(np.maximum(inertias, 1e-9 * np.sum(sample**2) + 1e-30))
    observed, uniform = logs[:_TRIES].min(0), logs[_TRIES:]
    return GapCurve(uniform.mean(0) - observed, uniform.std(0) * (1 + 1 / _REFERENCES) ** 0.5)
