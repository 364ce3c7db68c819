"""A grouped convolution as fewer, wider groups."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxseg.ops.windows import Kernel


def merge_groups(
    kernel: Kernel, channels: int, width: int
) -> Float[Array, "blocks rows columns inputs outputs"]:
    """A dense kernel, zero off its diagonal, for each run of groups with up to `width` inputs."""
    rows, columns, inputs, outputs = kernel.shape
    groups = channels // inputs
    merged = math.gcd(groups, max(width // inputs, 1))
    place_in_run = np.arange(outputs) // (outputs // groups) % merged
    diagonal = (place_in_run == np.arange(merged)[:, None]).astype(kernel.dtype)
    # In few axes: with seven, the gradient's sum crashes XLA's CPU back end (JAX 0.10.2).
    dense = kernel.reshape(-1, 1, inputs, outputs) * diagonal[None, :, None]
    return jnp.moveaxis(dense.reshape(rows, columns, merged * inputs, groups // merged, -1), 3, 0)
