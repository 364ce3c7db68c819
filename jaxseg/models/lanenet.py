"""A residual encoder and a dilated decoder for white lines on grass, after an IGVC entry."""

from functools import partial

import jax.numpy as jnp
from flax import nnx
from jax.nn import elu, relu

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models import layers
from jaxseg.models.decoders.base import Decoder, Size
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import xavier_uniform
from jaxseg.models.layers import Apply, BatchNorm, Block, Chain, ConvTranspose, Key, Maps, identity

Conv = partial(layers.Conv, bias=True, init=xavier_uniform)
conv_norm = partial(layers.conv_norm, bias=True, init=xavier_uniform)


class Residual(Block):
    """The first block of a stage widens: it is dilated, and convolves its shortcut."""

    def __init__(self, inputs: int, width: int) -> None:
        widens = inputs != 4 * width
        self.body = Chain(
            conv_norm(inputs, width, 3 if widens else 1, elu),
            conv_norm(width, width, 3, elu, dilation=3 if widens else 1),
            conv_norm(width, 4 * width, 1, identity),
        )
        self.shortcut = conv_norm(inputs, 4 * width, 3, identity) if widens else Chain()

    def forward(self, x: Maps) -> Maps:
        return relu(self.body(x) + self.shortcut(x))


def _stage(inputs: int, width: int, identity_blocks: int) -> Chain:
    """Halves the size with a depthwise-separable convolution, then applies the blocks."""
    depthwise = Conv(inputs, inputs, 2, stride=2, groups=inputs, padding=(0, 0), bias=False)
    rest = (Residual(4 * width, width) for _ in range(identity_blocks))
    return Chain(depthwise, Conv(inputs, inputs), Residual(inputs, width), *rest)


class LaneEncoder(Encoder):
    channels, strides, size_multiple, first_conv = (512, 1024), (4, 8), 8, "stem.0"

    def __init__(self, bands: int, config: ModelConfig) -> None:
        self.stem = conv_norm(bands, 64, 3)
        self.stages = nnx.List([_stage(64, 64, 2), _stage(256, 128, 3), _stage(512, 256, 2)])

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        skip = self.stages[1](self.stages[0](self.stem(images)))
        return [skip, self.stages[2](skip)]


def _refine(inputs: int, width: int) -> Chain:
    half = width // 2
    return Chain(Conv(inputs, width, 3), Apply(elu), Conv(width, half), Apply(elu), BatchNorm(half))


class LaneDecoder(Decoder):
    channels = 128

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        self.branches = nnx.List([Chain(conv_norm(1024, 256, 1, identity), Apply(ops.avg_pool))])
        self.branches.extend(conv_norm(1024, 256, 3, identity, dilation=d) for d in (3, 5, 7))
        self.fuse = Chain(Conv(1024, 1024, 3), Apply(elu), Conv(1024, 512), Apply(relu))
        self.up = nnx.List(ConvTranspose(width, width) for width in (512, 256, 128))
        self.refine = nnx.List([_refine(1024, 512), _refine(256, 256), Conv(128, 128, 3)])

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        skip, x = features
        x = self.fuse(jnp.concatenate([branch(x) for branch in self.branches], -1))
        x = self.refine[0](jnp.concatenate([relu(self.up[0](x)), skip], -1))
        x = self.refine[1](relu(self.up[1](x)))
        return relu(self.refine[2](relu(self.up[2](x))))
