"""ConvNeXt (Liu et al. 2022)."""

from functools import partial
from typing import Any

from flax import nnx

from jaxseg.config.model import ModelConfig
from jaxseg.models import layers
from jaxseg.models.encoders.base import Downsampling, Encoder
from jaxseg.models.encoders.transformer import Mlp
from jaxseg.models.initial import constant, parameter, small_normal
from jaxseg.models.layers import Block, Chain, Key, Maps, along_channels

Conv = partial(layers.Conv, bias=True, init=small_normal)
LayerNorm = partial(layers.LayerNorm, epsilon=1e-6)


class ConvNeXtBlock(Block):
    def __init__(self, width: int, dilation: int) -> None:
        self.conv_dw = Conv(width, width, 7, dilation=dilation, groups=width)
        self.norm, self.mlp = LayerNorm(width), Mlp(width)
        self.gamma = parameter((width,), constant(1e-6))

    def forward(self, x: Maps) -> Maps:
        return x + self.mlp(self.norm(self.conv_dw(x))) * along_channels(self.gamma[...], x)


class Stage(nnx.Module):
    def __init__(self, inputs: int, width: int, depth: int, plan: Downsampling) -> None:
        self.downsample = Chain()
        if inputs != width:
            stride, dilation = plan.step(2)
            padding: Any = "tensorflow" if stride == 1 else (0, 0)
            conv = Conv(inputs, width, 2, stride=stride, dilation=dilation, padding=padding)
            self.downsample.extend([LayerNorm(inputs), conv])
        self.blocks = Chain(*(ConvNeXtBlock(width, plan.dilation) for _ in range(depth)))


class ConvNeXt(Encoder):
    channels, min_size, first_conv = (96, 192, 384, 768), 32, "stem.0"

    def __init__(self, bands: int, config: ModelConfig) -> None:
        self.stem = Chain(Conv(bands, 96, 4, stride=4, padding=(0, 0)), LayerNorm(96))
        self.stages, self.strides = nnx.List[Stage](), ()
        plan = Downsampling(config, 4)
        for inputs, width, depth in zip((96, *self.channels), self.channels, (3, 3, 9, 3)):  # noqa: B905
            self.stages.append(Stage(inputs, width, depth, plan))
            self.strides += (plan.total,)

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        features = [self.stem(images)]
        for stage in self.stages:
            features.append(stage.blocks(stage.downsample(features[-1])))
        return features[1:]
