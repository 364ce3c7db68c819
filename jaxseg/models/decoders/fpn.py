"""The feature pyramid with Panoptic FPN's semantic branch (Kirillov et al. 2019)."""

import jax.numpy as jnp
from flax import nnx
from jax.nn import relu

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.decoders.base import Decoder, Size, size_of
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import he_uniform
from jaxseg.models.layers import Apply, Block, Chain, Conv, GroupNorm, Key, Maps, dropout


class Step(Block):
    def __init__(self, inputs: int, outputs: int) -> None:
        conv = Conv(inputs, outputs, 3, init=he_uniform)
        self.block = Chain(conv, GroupNorm(outputs), Apply(relu))

    def forward(self, x: Maps, *, size: Size) -> Maps:
        return ops.resize(self.block(x), size, align_corners=True)


class Branch(nnx.Module):
    """Brings one level of the pyramid to the finest, a level at a time."""

    def __init__(self, inputs: int, outputs: int, steps: int) -> None:
        self.block = nnx.List(Step(outputs if i else inputs, outputs) for i in range(steps))

    def __call__(self, x: Maps, sizes: list[Size]) -> Maps:
        for step, size in zip(self.block, sizes, strict=True):
            x = step(x, size=size)
        return x


class FPN(Decoder):
    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        pyramid, width = config.decoder_channels or (256, 128)
        top, *lower = encoder.channels[::-1][:4]
        self.p5 = Conv(top, pyramid, bias=True, init=he_uniform)
        for index, channels in enumerate(lower):
            lateral = Conv(channels, pyramid, bias=True, init=he_uniform)
            setattr(self, f"p{4 - index}", nnx.Dict(skip_conv=lateral))
        self.seg_blocks = nnx.List(
            Branch(pyramid, width, max(steps, 1)) for steps in range(len(lower), -1, -1)
        )
        self.interpolation, self.adds = config.interpolation, config.merge == "add"
        self.channels = width if self.adds else width * len(self.seg_blocks)

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        top, *lower = features[::-1][:4]
        levels = [self.p5(top)]
        for index, skip in enumerate(lower):
            above = ops.resize(levels[-1], size_of(skip), method=self.interpolation)
            levels.append(above + getattr(self, f"p{4 - index}")["skip_conv"](skip))
        sizes = [size_of(level) for level in levels]
        maps = [
            branch(level, sizes[index + 1 :] or sizes[-1:])
            for index, (branch, level) in enumerate(zip(self.seg_blocks, levels, strict=True))
        ]
        merged = sum(maps[1:], maps[0]) if self.adds else jnp.concatenate(maps, -1)
        return dropout(merged, 0.2, key, shared=(1, 2))
