"""DINOv2's small vision transformer (Oquab et al. 2023), and its adapter to the decoders."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.encoders.transformer import Mlp, SelfAttention
from jaxseg.models.initial import ones, parameter, small_normal
from jaxseg.models.layers import Block, Conv, Key, LayerNorm, Maps, along_channels

PATCH, WIDTH, HEADS, DEPTH = 14, 384, 6, 12
GRID = 37
"""The side of the square of patches for which positions were learnt."""
TAPS = (3, 7, 11)

Tokens = Float[Array, "batch tokens channels"]


class LayerScale(nnx.Module):
    def __init__(self) -> None:
        self.gamma = parameter((WIDTH,), ones)

    def __call__(self, x: Tokens) -> Tokens:
        return x * along_channels(self.gamma[...], x)


class VitBlock(Block):
    def __init__(self) -> None:
        self.norm1, self.norm2 = LayerNorm(WIDTH, 1e-6), LayerNorm(WIDTH, 1e-6)
        self.attn, self.mlp = SelfAttention(WIDTH, HEADS), Mlp(WIDTH)
        self.ls1, self.ls2 = LayerScale(), LayerScale()

    def forward(self, x: Tokens) -> Tokens:
        x = x + self.ls1(self.attn(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class Dinov2(Encoder):
    """Gives the normalised patch tokens after blocks 4, 8 and 12. Partial patches are left out."""

    channels, strides = (WIDTH,) * len(TAPS), (PATCH,) * len(TAPS)
    min_size, first_conv = PATCH, "patch_embed.proj"

    def __init__(self, bands: int, config: ModelConfig) -> None:
        proj = Conv(bands, WIDTH, PATCH, stride=PATCH, padding=(0, 0), bias=True, init=small_normal)
        self.patch_embed = nnx.Dict(proj=proj)
        self.cls_token = parameter((1, 1, WIDTH), small_normal)
        self.pos_embed = parameter((1, 1 + GRID**2, WIDTH), small_normal)
        self.blocks = nnx.List(VitBlock() for _ in range(DEPTH))
        self.norm = LayerNorm(WIDTH, 1e-6)

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        patches = self.patch_embed["proj"](images)
        x, features = self._tokens(patches), []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in TAPS:
                features.append(self.norm(x[:, 1:]).reshape(patches.shape))
        return features

    def _tokens(self, patches: Maps) -> Tokens:
        batch, rows, columns, _ = patches.shape
        positions = self.pos_embed[:, 1:].reshape(1, GRID, GRID, WIDTH)
        patches += ops.resize(positions, (rows, columns), method="bicubic").astype(patches.dtype)
        first = (self.cls_token[...] + self.pos_embed[:, :1]).astype(patches.dtype)
        return jnp.concatenate([first.repeat(batch, 0), patches.reshape(batch, -1, WIDTH)], 1)


class Pyramid(Encoder):
    """Resizes the transformer's maps to the strides that decoders expect.

    The image shrinks by 14/16, so that the last block's tokens are the stride-16 map as they are.
    """

    def __init__(self, model: Dinov2, output_stride: int) -> None:
        self.model = model
        self.channels, self.strides = (WIDTH,) * 4, (4, 8, 16, max(16, output_stride))
        self.size_multiple, self.first_conv = self.strides[-1], f"model.{model.first_conv}"

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        _, height, width, _ = images.shape
        maps = self.model(ops.resize(images, (height // 16 * PATCH, width // 16 * PATCH)))
        return [
            ops.resize(x, (height // stride, width // stride))
            for x, stride in zip([*maps, maps[-1]], self.strides, strict=True)
        ]
