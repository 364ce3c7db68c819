"""DeepLabV3 (Chen et al. 2017) and DeepLabV3+ (Chen et al. 2018), as smp lays them out."""

from functools import partial

import jax.numpy as jnp
from flax import nnx
from jax.nn import relu

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models import layers
from jaxseg.models.decoders.base import Decoder, Size, size_of
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import torch_default
from jaxseg.models.layers import Apply, BatchNorm, Block, Chain, Key, Maps, dropout, global_mean

Conv = partial(layers.Conv, init=torch_default)
conv_norm = partial(layers.conv_norm, init=torch_default)


def _separable(inputs: int, outputs: int, dilation: int = 1) -> Chain:
    return Chain(Conv(inputs, inputs, 3, dilation=dilation, groups=inputs), Conv(inputs, outputs))


def _separable_norm(inputs: int, outputs: int, dilation: int = 1) -> Chain:
    return Chain(_separable(inputs, outputs, dilation), BatchNorm(outputs, relu, after="0.1"))


class Aspp(Block):
    """Atrous spatial pyramid pooling: one pointwise, three dilated and one image-wide branch."""

    def __init__(self, inputs: int, width: int, rates: tuple[int, ...], separable: bool) -> None:
        dilated = _separable_norm if separable else partial(conv_norm, kernel=3)
        pooled = Chain(Apply(global_mean), Conv(inputs, width), BatchNorm(width, relu, after="1"))
        branches = [dilated(inputs, width, dilation=rate) for rate in rates]
        self.convs = nnx.List([conv_norm(inputs, width), *branches, pooled])
        self.project = conv_norm(len(self.convs) * width, width)

    def forward(self, x: Maps, key: Key) -> Maps:
        maps = jnp.broadcast_arrays(*(branch(x) for branch in self.convs))
        return dropout(self.project(jnp.concatenate(maps, -1)), 0.5, key)


class DeepLabV3(Decoder):
    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        (self.channels,) = (width,) = config.decoder_channels or (256,)
        self.aspp = Aspp(encoder.channels[-1], width, config.atrous_rates, bool(config.separable))
        self.conv, self.bn = Conv(width, width, 3), BatchNorm(width, relu, after="conv")
        self.any_size = config.convention == "torchvision"
        self.align_corners = not self.any_size

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        return self.bn(self.conv(self.aspp(features[-1], key)))


class DeepLabV3Plus(Decoder):
    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        (self.channels,) = (width,) = config.decoder_channels or (256,)
        aspp = Aspp(encoder.channels[-1], width, config.atrous_rates, config.separable is not False)
        self.aspp = nnx.List([aspp, _separable(width, width), BatchNorm(width, relu, after="1.1")])
        strides = encoder.strides
        self.fine = min(range(len(strides)), key=lambda index: abs(strides[index] - 4))
        self.block1 = conv_norm(encoder.channels[self.fine], 48)
        self.block2 = _separable_norm(width + 48, width)

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        aspp, conv, norm = self.aspp
        fine = self.block1(features[self.fine])
        coarse = ops.resize(norm(conv(aspp(features[-1], key))), size_of(fine), align_corners=True)
        return self.block2(jnp.concatenate([coarse, fine], -1))
