"""Initial values, drawn with NumPy so that building a network compiles nothing.

A layer starts with `Unset` placeholders. Whatever pretrained weights leave unset is then drawn.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from flax import nnx

from jaxseg.models.arrays import variables

Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], np.ndarray]


@dataclass(frozen=True)
class Unset:
    shape: Shape
    draw: Draw
    dtype = np.dtype(np.float32)


def parameter(shape: Shape, draw: Draw) -> nnx.Param:
    return nnx.Param(Unset(shape, draw))


def initialise(module: nnx.Module, seed: int) -> None:
    """Draws each unset variable. Its value depends only on the seed and its path."""
    for path, variable in variables(module).items():
        if isinstance(unset := variable.get_value(), Unset):
            generator = np.random.default_rng([seed, zlib.crc32(path.encode())])
            variable.set_value(jax.device_put(unset.draw(generator, unset.shape)))


def leave_abstract(module: nnx.Module) -> None:
    """Gives each unset variable a shape and no value, as `nnx.eval_shape` does."""
    for variable in variables(module).values():
        if isinstance(unset := variable.get_value(), Unset):
            variable.set_value(jax.ShapeDtypeStruct(unset.shape, unset.dtype))


def constant(value: float) -> Draw:
    return lambda _, shape: np.full(shape, value, np.float32)


def normal(std: float) -> Draw:
    return lambda generator, shape: generator.standard_normal(shape, np.float32) * std


def _uniform(generator: np.random.Generator, shape: Shape, bound: float) -> np.ndarray:
    return (generator.random(shape, np.float32) - 0.5) * (2 * bound)


def _fans(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]


def torch_default(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    return _uniform(generator, shape, _fans(shape)[0] ** -0.5)


def he_uniform(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    return _uniform(generator, shape, math.sqrt(6 / _fans(shape)[0]))


def he_normal(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    """Scaled by the fan-out, as in torchvision's and timm's convolutional encoders."""
    return normal(math.sqrt(2 / _fans(shape)[1]))(generator, shape)


def he_depthwise(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    """`he_normal` where each input feeds a single output."""
    return normal(math.sqrt(2 / math.prod(shape[:2])))(generator, shape)


def xavier_uniform(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    return _uniform(generator, shape, math.sqrt(6 / sum(_fans(shape))))


zeros, ones, small_normal = constant(0), constant(1), normal(0.02)
