"""SegFormer's all-MLP decoder (Xie et al. 2021)."""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.decoders.base import Decoder, Size, size_of
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import he_uniform, xavier_uniform
from jaxseg.models.layers import Key, Linear, Maps, along_channels, conv_norm, dropout


class SegFormer(Decoder):
    """Projects each map, resizes it to stride 4, and fuses them all with a 1×1 convolution.

    All three steps are linear, so each map goes through a single product of the two matrices, at
    the smaller of its two sizes, and the wide concatenation is never made.
    """

    def __init__(self, encoder: Encoder, config: ModelConfig) -> None:
        (self.channels,) = (width,) = config.decoder_channels or (256,)
        self.mlp_stage = nnx.List(
            nnx.Dict(linear=Linear(channels, width, init=xavier_uniform))
            for channels in encoder.channels[::-1]
        )
        self.fuse_stage = conv_norm(len(self.mlp_stage) * width, width, init=he_uniform)
        self.any_size = config.convention == "transformers" and config.encoder.startswith("mit")
        self.align_corners = not self.any_size
        self.drop_rate = 0.1 if self.any_size else 0.0

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        target = size_of(features[0]) if self.any_size else (size[0] // 4, size[1] // 4)
        fuse, norm = self.fuse_stage
        parts = jnp.split(fuse.weight[0, 0], len(features))
        maps, biases = [], []
        for x, stage, part in zip(features[::-1], self.mlp_stage, parts, strict=True):
            x = ops.resize(x, target) if x.shape[1] > target[0] else x
            linear: Any = stage["linear"]
            kernel = linear.weight[...] @ part
            maps.append(ops.resize(ops.conv(x, kernel[None, None]), target))
            biases.append(linear.bias[...] @ part)
        x = sum(maps, along_channels(sum(biases[1:], biases[0]), maps[0]))
        return dropout(norm(fuse.add_bias(x)), self.drop_rate, key)
