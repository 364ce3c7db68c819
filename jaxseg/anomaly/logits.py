"""Scores that need only the logits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logits = Float[Array, "batch height width classes"]
Score = Float[Array, "batch height width"]


def max_logit(logits: Logits) -> Score:
    return -logits.max(axis=-1)


def msp(logits: Logits) -> Score:
    return -1 / jnp.exp(logits - logits.max(axis=-1, keepdims=True)).sum(axis=-1)


def energy(logits: Logits) -> Score:
    return -jax.nn.logsumexp(logits, axis=-1)


def entropy(logits: Logits) -> Score:
    log_chance = jax.nn.log_softmax(logits)
    return -(jnp.exp(log_chance) * log_chance).sum(axis=-1)


def sml(logits: Logits, mean: Float[Array, " classes"], std: Float[Array, " classes"]) -> Score:
    """The standardised max logit (Jung et al. 2021), by the predicted class's statistics."""
    predicted = logits.argmax(axis=-1)
    return (mean[predicted] - logits.max(axis=-1)) / std[predicted]
