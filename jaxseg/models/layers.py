"""The layers of every network. Each computes what PyTorch does, in the dtype of its input."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxseg import ops
from jaxseg.models.initial import (
    Draw,
    Unset,
    he_normal,
    ones,
    parameter,
    small_normal,
    xavier_uniform,
    zeros,
)

Maps = Float[Array, "batch height width channels"]
Key = PRNGKeyArray | None
Activation = Callable[[Array], Array]


def identity(x: Array) -> Array:
    return x


def gelu(x: Array) -> Array:
    """The exact form. `jax.nn.gelu` gets it from erfc, which takes XLA far more arithmetic."""
    wide = _widen(x)
    return (0.5 * wide * (1 + lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)


def along_channels(vector: Array, x: Array) -> Array:
    """`vector` in the dtype and rank of `x`."""
    return lax.broadcast_to_rank(vector.astype(x.dtype), x.ndim)


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def split(key: Key) -> Iterator[Key]:
    """As many independent keys as are asked for, or None each time."""
    if key is None:
        yield from repeat(None)
    else:
        yield from (jax.random.fold_in(key, index) for index in range(2**31))


def dropout(x: Array, rate: float, key: Key, shared: tuple[int, ...] = ()) -> Array:
    """Does nothing without a key. One draw serves all positions along the `shared` axes."""
    if key is None or rate == 0:
        return x
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    return jnp.where(jax.random.bernoulli(key, 1 - rate, shape), x / (1 - rate), 0)


def drop_path(x: Maps, rate: float, key: Key) -> Maps:
    """Stochastic depth: drops a residual branch for whole examples."""
    return dropout(x, rate, key, shared=(1, 2, 3))


def tensorflow_padding(length: int, kernel: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """The padding before and after that TensorFlow calls "SAME"."""
    total = max((math.ceil(length / stride) - 1) * stride + dilation * (kernel - 1) + 1 - length, 0)
    return total // 2, total - total // 2


class Block(nnx.Module):
    """The unit of rematerialisation. Subclasses define `forward`."""

    remat = False

    def forward(self, *args: Any, **kwargs: Any) -> Maps:
        raise NotImplementedError

    def __call__(self, *args: Any, **static: Any) -> Maps:
        if not self.remat:
            return self.forward(*args, **static)
        return nnx.remat(lambda block, *args: block.forward(*args, **static))(self, *args)


class Chain(nnx.List):
    """Layers applied in turn and named by position, as in `torch.nn.Sequential`."""

    def __init__(self, *layers: nnx.Module) -> None:
        super().__init__(layers)

    def __call__(self, x: Array) -> Array:
        for layer in self:
            x = layer(x)
        return x


class Apply(nnx.Module):
    """A function as a layer, to keep the positions in a `Chain` equal to PyTorch's."""

    def __init__(self, function: Activation) -> None:
        self.function = function

    def __call__(self, x: Array) -> Array:
        return self.function(x)


class Conv(nnx.Module):
    """`padding` is (before, after) on both axes, or TensorFlow's; by default it keeps the size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        padding: tuple[int, int] | Literal["tensorflow"] | None = None,
        bias: bool = False,
        init: Draw = he_normal,
    ) -> None:
        self.weight = parameter((kernel, kernel, inputs // groups, outputs), init)
        self.bias = nnx.data(parameter((outputs,), zeros) if bias else None)
        self.stride, self.dilation, self.groups, self.padding = stride, dilation, groups, padding

    def __call__(self, x: Maps) -> Maps:
        weight, stride, dilation = self.weight[...], self.stride, self.dilation
        padding: Any = self.padding and (self.padding, self.padding)
        if self.padding == "tensorflow":
            padding = tuple(
                tensorflow_padding(size, len(weight), stride, dilation) for size in x.shape[1:3]
            )
        y = ops.conv(
            x, weight, stride=stride, dilation=dilation, groups=self.groups, padding=padding
        )
        return self.add_bias(y)

    def add_bias(self, y: Maps) -> Maps:
        return y if self.bias is None else y + along_channels(self.bias[...], y)


class ConvTranspose(nnx.Module):
    """A 3×3 transposed convolution that doubles the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = parameter((3, 3, inputs, outputs), xavier_uniform)
        self.bias = parameter((outputs,), zeros)

    def __call__(self, x: Maps) -> Maps:
        y = ops.conv_transpose(x, self.weight[...])
        return y + along_channels(self.bias[...], y)


class Linear(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = True, init: Draw = small_normal
    ) -> None:
        self.weight = parameter((inputs, outputs), init)
        self.bias = nnx.data(parameter((outputs,), zeros) if bias else None)

    def __call__(self, x: Array) -> Array:
        y = x.reshape(-1, x.shape[-1]) @ self.weight[...].astype(x.dtype)
        y = y if self.bias is None else y + along_channels(self.bias[...], y)
        return y.reshape(*x.shape[:-1], -1)


class BatchNorm(nnx.Module):
    """Batch norm, then an activation. `after` is the sibling convolution that it can fold into."""

    def __init__(
        self,
        channels: int,
        activation: Activation = identity,
        *,
        after: str | None = None,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
    ) -> None:
        self.weight, self.bias = parameter((channels,), ones), parameter((channels,), zeros)
        self.running_mean = nnx.BatchStat(Unset((channels,), zeros))
        self.running_var = nnx.BatchStat(Unset((channels,), ones))
        self.activation, self.after = activation, after
        self.epsilon, self.momentum = epsilon, momentum
        self.use_running_average = False

    def __call__(self, x: Maps) -> Maps:
        count = math.prod(x.shape[:-1])
        # A single value has no variance: normalising it by itself would erase it.
        if self.use_running_average or count == 1:
            wide = _widen(x)
            gain = self.weight[...] * lax.rsqrt(self.running_var[...] + self.epsilon)
            centred = wide - along_channels(self.running_mean[...], wide)
            y = centred * along_channels(gain, wide) + along_channels(self.bias[...], wide)
            return self.activation(y.astype(x.dtype))
        y, mean, variance = ops.batch_norm(
            x, self.weight[...], self.bias[...], epsilon=self.epsilon
        )
        self._track(self.running_mean, mean)
        self._track(self.running_var, variance * (count / (count - 1)))
        return self.activation(y)

    def _track(self, average: nnx.BatchStat, value: Array) -> None:
        average.set_value((1 - self.momentum) * average[...] + self.momentum * value)


class LayerNorm(nnx.Module):
    """Normalises each position over its channels."""

    def __init__(self, channels: int, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = parameter((channels,), ones), parameter((channels,), zeros)
        self.epsilon = epsilon

    def __call__(self, x: Array) -> Array:
        y = self._standardise(_widen(x))
        y = y * along_channels(self.weight[...], y) + along_channels(self.bias[...], y)
        return y.astype(x.dtype)

    def _standardise(self, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)


class GroupNorm(LayerNorm):
    """Normalises each image over its positions and each of 32 groups of channels."""

    def _standardise(self, x: Maps) -> Maps:
        def group_mean(x: Maps) -> Array:
            # Positions first, so that the large reduction runs along whole rows of channels.
            means = x.mean((1, 2)).reshape(len(x), 32, -1).mean(-1)
            return jnp.repeat(means, x.shape[-1] // 32, axis=-1)[:, None, None]

        centred = x - group_mean(x)
        return centred * lax.rsqrt(group_mean(jnp.square(centred)) + self.epsilon)


def conv_norm(
    inputs: int, outputs: int, kernel: int = 1, activation: Activation = jax.nn.relu, **conv: Any
) -> Chain:
    return Chain(Conv(inputs, outputs, kernel, **conv), BatchNorm(outputs, activation, after="0"))


def global_mean(x: Maps) -> Float[Array, "batch 1 1 channels"]:
    return x.mean((1, 2), keepdims=True)
