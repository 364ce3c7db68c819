"""Choosing a lowering for the back end, and tuning the back end itself."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import lax
from jaxtyping import Array


class Form(NamedTuple):
    """One way to compute an operation: `forward(setting, *arrays)`, and
    `backward(setting, *arrays, cotangent)`, which gives a gradient for each array. Without it,
    the gradients are the plain operation's.
    """

    forward: Callable[..., Array]
    backward: Callable[..., tuple[Array, ...]] | None = None


def row_shards(x: Array) -> int:
    """Over how many devices an image's rows are split."""
    return max(mesh.shape.get("height", 1) for mesh in _meshes(x))


def on_several_devices(x: Array) -> bool:
    return any(mesh.size > 1 for mesh in _meshes(x))


def _meshes(x: Array) -> tuple[jax.sharding.AbstractMesh, ...]:
    return jax.typeof(x).sharding.mesh, jax.sharding.get_abstract_mesh()


def suits_cpu_forms(x: Array) -> bool:
    """The CPU's forms gather across rows and round often: not for split rows or 16-bit floats."""
    return jax.default_backend() == "cpu" and row_shards(x) == 1 and x.dtype.itemsize >= 4


def lower(plain: Callable[..., Array], form: Form | None, setting: Any, *arrays: Array) -> Array:
    """`plain(setting, *arrays)`, by way of `form` when the program is compiled for a CPU."""
    if form is None or not suits_cpu_forms(arrays[0]):
        return plain(setting, *arrays)
    return _by_platform(plain, form, setting)(*arrays)


@functools.cache
def _by_platform(plain: Callable[..., Array], form: Form, setting: Any) -> Callable[..., Array]:
    # The choice is inside the gradient rule, so neither branch is differentiated as a branch.
    # Both halves are jitted, so that layers of one shape are traced and lowered once.
    plain = functools.partial(plain, setting)

    def plain_backward(*arrays: Array) -> tuple[Array, ...]:
        return jax.vjp(plain, *arrays[:-1])[1](arrays[-1])

    @jax.jit
    def forward(*arrays: Array) -> Array:
        fast = functools.partial(form.forward, setting)
        return lax.platform_dependent(*arrays, cpu=fast, default=plain)

    @jax.jit
    def backward(arrays: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
        fast = functools.partial(form.backward, setting) if form.backward else plain_backward
        return lax.platform_dependent(*arrays, cotangent, cpu=fast, default=plain_backward)

    operation = jax.custom_vjp(forward)
    operation.defvjp(lambda *arrays: (forward(*arrays), arrays), backward)
    return operation


def compiler_options() -> dict[str, Any]:
    """For the outermost `jax.jit` of a network; empty on an accelerator."""
    if jax.default_backend() != "cpu":
        return {}
    # The default order runs independent work early, whose results then leave the cache unused.
    return {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_prefer_vector_width": 512,
    }
