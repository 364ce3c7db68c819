"""U-Net (Ronneberger et al. 2015), as smp lays it out."""

import jax.numpy as jnp
from flax import nnx
from jax.nn import relu, sigmoid

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.decoders.base import Decoder, Size, size_of
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import he_uniform
from jaxseg.models.layers import Apply, Block, Chain, Conv, Key, Maps, conv_norm, global_mean


class Scse(nnx.Module):
    """Gates channels and positions side by side (Roy et al. 2018)."""

    def __init__(self, width: int) -> None:
        squeezed = max(width // 16, 1)
        squeeze = Conv(width, squeezed, bias=True, init=he_uniform)
        excite = Conv(squeezed, width, bias=True, init=he_uniform)
        self.cSE = Chain(Apply(global_mean), squeeze, Apply(relu), excite, Apply(sigmoid))
        self.sSE = Chain(Conv(width, 1, bias=True, init=he_uniform), Apply(sigmoid))

    def __call__(self, x: Maps) -> Maps:
        return x * (self.cSE(x) + self.sSE(x))


class UNetBlock(Block):
    def __init__(self, inputs: int, outputs: int, config: ModelConfig) -> None:
        self.conv1 = conv_norm(inputs, outputs, 3, init=he_uniform)
        self.conv2 = conv_norm(outputs, outputs, 3, init=he_uniform)
        self.interpolation, self.gated = config.interpolation, config.attention
        if self.gated:
            self.attention1 = nnx.Dict(attention=Scse(inputs))
            self.attention2 = nnx.Dict(attention=Scse(outputs))

    def forward(self, x: Maps, skip: Maps | None, *, size: Size, last: bool) -> Maps:
        conv, norm = self.conv1
        doubles = size == (2 * x.shape[1], 2 * x.shape[2])
        if self.interpolation == "nearest" and not self.gated and (doubles or skip is not None):
            return self.conv2(norm(conv.add_bias(ops.upsample_conv(x, skip, conv.weight[...]))))
        x = ops.resize(x, size, method=self.interpolation)
        x = x if skip is None else jnp.concatenate([x, skip.astype(x.dtype)], -1)
        if self.gated and not last:
            x = self.attention1["attention"](x)
        x = self.conv2(self.conv1(x))
        return self.attention2["attention"](x) if self.gated else x


class UNet(Decoder):
    head_kernel, any_size = 3, True

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        self.strides = tuple(encoder.strides)
        skips = dict(zip(encoder.strides, encoder.channels, strict=True))
        self.levels = tuple(1 << n for n in reversed(range((self.strides[-1] - 1).bit_length())))
        self.blocks, self.channels = nnx.List[UNetBlock](), encoder.channels[-1]
        widths = config.decoder_channels[::-1] or (16, 32, 64, 128, 256)
        for stride in self.levels:
            width = widths[min(stride.bit_length(), len(widths)) - 1]
            self.blocks.append(UNetBlock(self.channels + skips.get(stride, 0), width, config))
            self.channels = width

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        x, skips = features[-1], dict(zip(self.strides, features, strict=True))
        for stride, block in zip(self.levels, self.blocks, strict=True):
            skip = skips.get(stride)
            target = (size[0] // stride, size[1] // stride) if skip is None else size_of(skip)
            x = block(x, skip, size=target, last=stride == 1)
        return x
