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
    rows, columns, inputs, _ = kernel.shape
    groups = channels // inputs
    merged = math.gcd(groups, max(width // inputs, 1))
    kernel = kernel.reshape(rows, columns, 1, inputs, groups // merged, merged, -1)
    diagonal = np.eye(merged, dtype=kernel.dtype).reshape(1, 1, merged, 1, 1, merged, 1)
    blocks = jnp.moveaxis(kernel * diagonal, 4, 0)
    return blocks.reshape(len(blocks), rows, columns, merged * inputs, -1)
