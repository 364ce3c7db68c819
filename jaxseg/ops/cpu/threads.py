"""Getting all cores to work on a stack of small products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

_LEAST_SUM = 4096
"""XLA hands its matrix library no sum that is shorter."""


def on_all_cores(product: Array, weights: Array) -> Array:
    """`product`, which is a convolution or a stack of matrix products with `weights`.

    Before JAX 0.11, XLA's matrix library goes through a stack on one core. It does share out an
    addition, with all that XLA has fused to it, and XLA fuses what is next to a sum. So this adds
    a sum of zeros.
    """
    if jax.__version_info__ >= (0, 11):
        return product
    return product + (0 * jnp.resize(weights.ravel()[:_LEAST_SUM], (_LEAST_SUM,))).sum()


def stacked_product(left: Array, weights: Array, axes: str = "sij,sjk->sik") -> Array:
    return on_all_cores(jnp.einsum(axes, left, weights), weights)
