"""Losses. Pixels with a negative label add nothing, and a batch of only those costs 0."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxseg.data.example import OUTLIER

Scalar = Float[Array, ""]
PerClass = Float[Array, "batch height width classes"]
_PIXELS = (0, 1, 2)


class LossSettings(NamedTuple):
    class_weights: Float[ArrayLike, " classes"]
    label_smoothing: Float[ArrayLike, ""]
    focal_gamma: Float[ArrayLike, ""]
    outlier_weight: Float[ArrayLike, ""] = 0.0


def total_loss(
    terms: Sequence[str],
    logits: Float[Array, "batch height width outputs"],
    labels: Int[Array, "batch height width"],
    settings: LossSettings,
) -> Scalar:
    """The sum of the named terms. A single output is the logit of the second of two classes."""
    if logits.shape[-1] == 1:
        logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        # With the first logit fixed at 0, the two cross-entropies are one function.
        terms = [term.removeprefix("binary_") for term in terms]
    target = jax.nn.one_hot(labels, logits.shape[-1])
    return sum((_TERMS[term](logits, target, settings) for term in terms), jnp.zeros(()))


def outlier_loss(
    logits: Float[Array, "batch height width outputs"],
    labels: Int[Array, "batch height width"],
    settings: LossSettings,
) -> Scalar:
    """Makes the probabilities on pasted outliers even (Dhamija et al. 2018), and their logits low.

    Softmax ignores the logits' level, which is thus free to tell outliers from known pixels, even
    from those that lie between two classes. A single output has no such level.
    """
    pasted, known, is_single = labels == OUTLIER, labels >= 0, logits.shape[-1] == 1
    if is_single:
        logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
    level = jax.nn.logsumexp(logits, -1)
    terms = [(level - logits.mean(-1) - jnp.log(logits.shape[-1]), pasted)]
    if not is_single:
        terms += [(jax.nn.softplus(level), pasted), (jax.nn.softplus(-level), known)]
    means = (_ratio((losses * where).sum(), where.sum()) for losses, where in terms)
    return sum(means, jnp.zeros(())) * settings.outlier_weight


def _cross_entropy(logits: PerClass, target: PerClass, settings: LossSettings) -> Scalar:
    return _weighted_mean(-_smooth(target, settings) * jax.nn.log_softmax(logits), target, settings)


def _binary_cross_entropy(logits: PerClass, target: PerClass, settings: LossSettings) -> Scalar:
    """Each class against the rest."""
    losses = optax.sigmoid_binary_cross_entropy(logits, _smooth(target, settings))
    return _weighted_mean(target * losses.mean(-1, keepdims=True), target, settings)


def _focal(logits: PerClass, target: PerClass, settings: LossSettings) -> Scalar:
    log_chance = jax.nn.log_softmax(logits)
    # A power below 1 has no gradient at 0.
    miss = jnp.maximum(-jnp.expm1(log_chance), 1e-12)
    return _weighted_mean(-target * miss**settings.focal_gamma * log_chance, target, settings)


def _dice(logits: PerClass, target: PerClass, settings: LossSettings) -> Scalar:
    """Over the whole batch, and over the classes that it holds."""
    chance = jnp.exp(jax.nn.log_softmax(logits)) * target.sum(-1, keepdims=True)
    overlap, area = (chance * target).sum(_PIXELS), target.sum(_PIXELS)
    misses = 1 - _ratio(2 * overlap, chance.sum(_PIXELS) + area)
    counted = (area > 0) & (settings.class_weights > 0)  # type: ignore[operator]
    return _ratio((misses * counted).sum(), counted.sum())


def _smooth(target: PerClass, settings: LossSettings) -> PerClass:
    spread = target.mean(-1, keepdims=True)
    return target + settings.label_smoothing * (spread - target)


def _weighted_mean(losses: PerClass, target: PerClass, settings: LossSettings) -> Scalar:
    weights = settings.class_weights
    return _ratio((losses.sum(_PIXELS) * weights).sum(), (target.sum(_PIXELS) * weights).sum())


def _ratio(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > 0, whole, 1)


_TERMS = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "focal": _focal,
    "dice": _dice,
}
