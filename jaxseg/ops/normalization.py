"""Batch normalisation in training."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxseg.ops.windows import Images

PerChannel = Float[Array, " channels"]
PIXELS = (0, 1, 2)


@functools.partial(jax.jit, static_argnames="epsilon")
def batch_norm(
    x: Images, scale: PerChannel, bias: PerChannel, *, epsilon: float = 1e-5
) -> tuple[Images, PerChannel, PerChannel]:
    """Returns the result, and the float32 mean and biased variance of the global batch.

    The moments are for running averages: no gradient flows back through them.
    """
    mean, variance = _moments(lax.stop_gradient(x))
    return _normalize(x, scale, bias, mean, lax.rsqrt(variance + epsilon)), mean, variance


def _moments(x: Images) -> tuple[PerChannel, PerChannel]:
    wide = _widen(x)
    mean = wide.mean(PIXELS)
    if x.dtype == wide.dtype:
        return mean, jnp.square(wide - _each_pixel(mean)).mean(PIXELS)
    # One pass over the batch is enough: float32 cancels less than a 16-bit input has rounded.
    return mean, jnp.maximum(jnp.square(wide).mean(PIXELS) - jnp.square(mean), 0)


@jax.custom_vjp
def _normalize(
    x: Images, scale: PerChannel, bias: PerChannel, mean: PerChannel, inverse_std: PerChannel
) -> Images:
    gain = scale * inverse_std
    return (_widen(x) * _each_pixel(gain) + _each_pixel(bias - mean * gain)).astype(x.dtype)


def _normalize_backward(saved: tuple[Array, ...], dy: Images) -> tuple[Array | None, ...]:
    """Includes the paths through the moments, in two passes and with only `x` kept."""
    x, scale, bias, mean, inverse_std = saved
    wide, dy, count = _widen(x), _widen(dy), x.size / x.shape[3]
    dbias = dy.sum(PIXELS)
    # Not `wide - mean`, which XLA would share with the forward pass by writing it out in full.
    dscale = (dy * (wide + _each_pixel(-mean))).sum(PIXELS) * inverse_std
    gain = scale * inverse_std
    slope = gain * inverse_std * dscale / count
    offset = slope * mean - gain * dbias / count
    dx = dy * _each_pixel(gain) - wide * _each_pixel(slope) + _each_pixel(offset)
    return dx.astype(x.dtype), dscale.astype(scale.dtype), dbias.astype(bias.dtype), None, None


_normalize.defvjp(lambda *arrays: (_normalize(*arrays), arrays), _normalize_backward)


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _each_pixel(vector: PerChannel) -> Array:
    return lax.broadcast_to_rank(vector, 4)
