"""Getting all cores to work on a stack of small products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxseg.ops.backend import on_several_devices
from jaxseg.ops.cpu.gathering import materialize

_LEAST_SUM = 4096
"""XLA hands its matrix library no sum that is shorter."""


def on_all_cores(product: Array, pixels: Array) -> Array:
    """`product`, which is a convolution of `pixels` or a stack of matrix products with them.

    Before JAX 0.11, XLA's matrix library goes through a stack on one core. It does share out an
    addition, with all that XLA has fused to it, and XLA fuses what is next to a sum. So this adds
    a sum of zeros. They come from the pixels, or XLA would fold them or lift them out of a loop.
    """
    if jax.__version_info__ >= (0, 11) or on_several_devices(pixels):
        return product
    zeros = jnp.resize(pixels.ravel()[:_LEAST_SUM], (_LEAST_SUM,)) > jnp.inf
    return product + zeros.astype(product.dtype).sum()


def stacked_product(pixels: Array, weights: Array, axes: str = "sij,sjk->sik") -> Array:
    return on_all_cores(jnp.einsum(axes, pixels, materialize(weights)), pixels)
