"""The parts that transformers share."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxseg.models.layers import Linear, gelu


def attend(
    query: Float[Array, "batch queries channels"],
    key: Float[Array, "batch keys channels"],
    value: Float[Array, "batch keys channels"],
    heads: int,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
) -> Float[Array, "batch queries channels"]:
    """Multi-head attention."""
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    return jax.nn.dot_product_attention(q, k, v, bias).reshape(query.shape)


class SelfAttention(nnx.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.qkv, self.proj, self.heads = Linear(width, 3 * width), Linear(width, width), heads

    def __call__(self, tokens: Array, bias: Array | None = None) -> Array:
        query, key, value = jnp.split(self.qkv(tokens), 3, axis=-1)
        return self.proj(attend(query, key, value, self.heads, bias))


class Mlp(nnx.Module):
    def __init__(self, width: int) -> None:
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)

    def __call__(self, x: Array) -> Array:
        return self.fc2(gelu(self.fc1(x)))
