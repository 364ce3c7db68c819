"""Batch normalisation in training."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxseg.ops.windows import Images

PerChannel = Float[Array, " channels"]


def batch_norm(
    x: Images, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5
) -> tuple[Images, PerChannel, PerChannel]:
    """Returns the result, and the float32 mean and biased variance of the global batch.

    The moments are for running averages: no gradient flows back through them.
    """
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean, variance = wide.mean((0, 1, 2)), wide.var((0, 1, 2))
    gain = scale * lax.rsqrt(variance + epsilon)
    y = (wide - mean[None, None, None]) * gain[None, None, None] + bias[None, None, None]
    return y.astype(x.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)
