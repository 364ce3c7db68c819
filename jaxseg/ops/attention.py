"""Multi-head attention."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxseg.ops.backend import suits_cpu_forms

_MOST_WEIGHTS_AT_ONCE = 2**21
"""For one head. With more, heads take turns, which saves memory and stays in the cache."""


def attend(
    query: Float[Array, "batch queries channels"],
    key: Float[Array, "batch keys channels"],
    value: Float[Array, "batch keys channels"],
    heads: int,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
) -> Float[Array, "batch queries channels"]:
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    if not suits_cpu_forms(query):
        return jax.nn.dot_product_attention(q, k, v, bias).reshape(query.shape)
    parts: list[Any] = [*(x.swapaxes(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v)), bias]
    if query.shape[1] * key.shape[1] <= _MOST_WEIGHTS_AT_ONCE:
        return _mix(*parts).swapaxes(1, 2).reshape(query.shape)
    by_head = jax.tree.map(lambda x: x.swapaxes(0, 1), parts)
    return jnp.moveaxis(jax.lax.map(lambda it: _mix(*it), by_head), 0, 2).reshape(query.shape)


def _mix(
    query: Float[Array, "*sets queries width"],
    key: Float[Array, "*sets keys width"],
    value: Float[Array, "*sets keys width"],
    bias: Float[Array, "*#sets queries keys"] | None,
) -> Float[Array, "*sets queries width"]:
    """With heads first and the division last, the large matrix of weights is never rearranged."""
    logits = query @ key.mT if bias is None else query @ key.mT + bias
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    return (weights @ value) / weights.sum(-1, keepdims=True)
