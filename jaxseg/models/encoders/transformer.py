"""The parts that transformers share."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxseg import ops
from jaxseg.models.layers import Linear, gelu


class SelfAttention(nnx.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.qkv, self.proj, self.heads = Linear(width, 3 * width), Linear(width, width), heads

    def __call__(self, tokens: Array, bias: Array | None = None) -> Array:
        query, key, value = jnp.split(self.qkv(tokens), 3, axis=-1)
        return self.proj(ops.attend(query, key, value, self.heads, bias))


class Mlp(nnx.Module):
    def __init__(self, width: int) -> None:
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)

    def __call__(self, x: Array) -> Array:
        return self.fc2(gelu(self.fc1(x)))
