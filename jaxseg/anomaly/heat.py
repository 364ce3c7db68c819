"""HEAT: a per-pixel blend of energy, Mahalanobis distance and disagreement with neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxseg import ops
from jaxseg.anomaly.logits import Logits, Score, energy, entropy
from jaxseg.anomaly.smoothing import local_mean

Features = Float[Array, "batch rows columns channels"]

_TINY = 1e-8


class Gaussians(NamedTuple):
    """One for each class, with a shared covariance."""

    centre: Float[ArrayLike, " channels"]
    whitening: Float[ArrayLike, "channels channels"]
    means: Float[ArrayLike, "classes channels"]
    """Centred and whitened."""


def encoder_map(maps: Sequence[Features], strides: Sequence[int]) -> Features:
    """The deepest map with a stride of at most 16."""
    return maps[max((i for i, stride in enumerate(strides) if stride <= 16), default=0)]


def class_distance(
    features: Float[Array, "*places channels"], gaussians: Gaussians
) -> Float[Array, "*places"]:
    """The least Mahalanobis distance to a class mean."""
    centred = features.astype(jnp.float32) - gaussians.centre
    white = jnp.matmul(centred, gaussians.whitening, precision="highest")
    means = jnp.asarray(gaussians.means)
    offsets = (means**2).sum(-1) - 2 * jnp.matmul(white, means.T, precision="highest")
    return jnp.sqrt(jnp.maximum((white**2).sum(-1) + offsets.min(-1), 0))


def mahalanobis(
    features: Sequence[Features], gaussians: Sequence[Gaussians], size: tuple[int, int]
) -> Score:
    """The mean over an ensemble's members, enlarged to `size`."""
    maps = (class_distance(*pair)[..., None] for pair in zip(features, gaussians, strict=True))
    return jnp.stack([ops.resize(it, size)[..., 0] for it in maps]).mean(0)


def disagreement(logits: Logits) -> Score:
    """The KL divergence of each pixel's probabilities from the mean of its 3 x 3 pixels'."""
    log_chance = jax.nn.log_softmax(logits)
    chance = jnp.exp(log_chance)
    return (chance * (log_chance - jnp.log(local_mean(chance) + _TINY))).sum(-1)


def heat(
    logits: Logits, distance: Score, mean: Float[Array, " 3"], std: Float[Array, " 3"]
) -> Score:
    """`mean` and `std` are those of the three terms on known pixels."""
    peakedness = local_mean(((jax.nn.softmax(logits) - 1 / logits.shape[-1]) ** 2).sum(-1))
    weights = 1 / (jnp.stack([entropy(logits), jnp.ones_like(distance), peakedness]) + _TINY)
    terms = jnp.stack([energy(logits), distance, disagreement(logits)])
    standard = (terms - mean[:, None, None, None]) / std[:, None, None, None]
    return (weights * standard).sum(0) / weights.sum(0)
