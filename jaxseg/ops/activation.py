"""An activation whose gradient keeps nothing in memory but its input."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


@jax.custom_jvp
def silu(x: Array) -> Array:
    return x * jax.nn.sigmoid(x)


@silu.defjvp
def _silu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    # By tanh, or XLA would write out the forward pass's sigmoid to use it again here.
    half = jnp.tanh(x / 2)
    return silu(x), dx * ((1 + half) * (2 + x * (1 - half)) / 4)
