"""What SML and HEAT need to know of a predictor's outputs on known-class training pixels."""

from collections.abc import Iterable
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxseg import data
from jaxseg.anomaly import Evidence, heat
from jaxseg.anomaly.logits import Logits, energy
from jaxseg.anomaly.scores import Statistics
from jaxseg.errors import UserError

Labels = Integer[np.ndarray, "height width"]

_MOST_CELLS = 32_768
_SHRINKAGE = 1e-3
_LEAST_STD = 1e-6


def known_cells(
    labels: Labels, grid: tuple[int, ...], labelled: float = 0.5
) -> Bool[np.ndarray, "rows columns"]:
    """The cells of a feature map that are over that share labelled, and clear of held-out pixels.

    A cell's features tell of its neighbours too, so those must be clear as well.
    """

    def share(pixels: np.ndarray) -> np.ndarray:
        return cv2.resize(pixels.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)

    near_held_out = cv2.dilate(share(labels == data.ANOMALY), np.ones((3, 3))) > 0
    return (share(labels >= 0) > labelled) & ~near_held_out


def no_known_pixels() -> UserError:
    return UserError("The training images have too few labelled pixels to fit an anomaly score.")


def fit_statistics(seen: Iterable[tuple[Evidence, Labels]], images: int) -> Statistics:
    """`seen` has that many batches of one image, each with labels of its own size."""
    rng, moments, cells = np.random.default_rng(0), [], []
    for evidence, labels in seen:
        predicted, *maps = (np.asarray(it)[0][labels >= 0] for it in _summaries(evidence.logits))
        moments.append(_moments(predicted, np.array(maps, np.float64), evidence.logits.shape[-1]))
        limit = -(-_MOST_CELLS // images)
        cells.append([_sample(np.asarray(it)[0], labels, limit, rng) for it in evidence.features])
    members = [tuple(map(np.concatenate, zip(*it, strict=True))) for it in zip(*cells, strict=True)]
    if any(len(features) < 2 for features, _ in members):
        raise no_known_pixels()
    gaussians = tuple(fit_gaussians(*member) for member in members)
    distances = [
        np.asarray(jax.jit(heat.class_distance)(features, fitted))
        for (features, _), fitted in zip(members, gaussians, strict=True)
    ]
    # A module of the user's own may offer no features.
    distance = np.mean([(it.mean(), it.std()) for it in distances] or [(0, 1)], axis=0)
    by_class = np.sum(moments, axis=0)
    top, energies, disagreements = _mean_and_std(by_class.sum(-1)).T
    # A class that is hardly ever predicted takes the statistics of all classes together.
    classes = np.where(by_class[0, 0] > 1, _mean_and_std(by_class[:, 0]), top[:, None])
    terms = np.stack([energies, distance, disagreements], axis=1)
    return Statistics(*_usable(top), *_usable(classes), *_usable(terms), gaussians)


def fit_gaussians(
    features: Float[np.ndarray, "cells channels"], classes: Int[np.ndarray, " cells"]
) -> heat.Gaussians:
    present, places = np.unique(classes, return_inverse=True)
    means = np.stack([features[classes == it].mean(0, np.float64) for it in present])
    residuals = features - means.astype(np.float32)[places]
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64) / len(features))
    # Channels that never fire have no variance, and would make the distance infinite.
    whitening = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + _LEAST_STD**2)
    centre = means.mean(0)
    fitted = (centre, whitening, (means - centre) @ whitening)
    return heat.Gaussians(*(it.astype(np.float32) for it in fitted))


@jax.jit
def _summaries(logits: Logits) -> tuple[Array, ...]:
    return jnp.argmax(logits, -1), logits.max(-1), energy(logits), heat.disagreement(logits)


def _moments(
    predicted: Int[np.ndarray, " pixels"], maps: Float[np.ndarray, "maps pixels"], classes: int
) -> Float[np.ndarray, "3 maps classes"]:
    """Counts, sums and sums of squares."""
    return np.array([[np.bincount(predicted, it**n, classes) for it in maps] for n in range(3)])


def _mean_and_std(moments: Float[np.ndarray, "3 n"]) -> Float[np.ndarray, "2 n"]:
    mean, square = moments[1:] / np.maximum(moments[0], 1)
    return np.stack([mean, np.sqrt(np.maximum(square - mean**2, 0))])


def _usable(mean_and_std: Float[np.ndarray, "2 *n"]) -> tuple[Any, Any]:
    mean, std = mean_and_std.astype(np.float32)
    return mean, np.maximum(std, np.float32(_LEAST_STD))


def _sample(
    features: Float[np.ndarray, "rows columns channels"],
    labels: Labels,
    limit: int,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "cells channels"], Int[np.ndarray, " cells"]]:
    grid = features.shape[0], features.shape[1]
    classes = data.resize_mask(labels, grid)
    usable = np.argwhere(known_cells(labels, grid) & (classes >= 0))
    chosen = tuple(rng.permutation(usable)[:limit].T)
    return features[chosen].astype(np.float32), classes[chosen]
