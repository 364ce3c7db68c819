"""Swin Transformer (Liu et al. 2021), with timm's handling of sizes that windows do not divide."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.encoders.transformer import Mlp, SelfAttention
from jaxseg.models.initial import parameter, small_normal, torch_default
from jaxseg.models.layers import Block, Chain, Conv, Key, LayerNorm, Linear, Maps, drop_path, split

WINDOW, SHIFT = 7, 3


def _to_windows(x: Maps) -> Float[Array, "windows 49 channels"]:
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // WINDOW, WINDOW, width // WINDOW, WINDOW, channels)
    return x.swapaxes(2, 3).reshape(-1, WINDOW**2, channels)


def _from_windows(windows: Float[Array, "windows 49 channels"], shape: tuple[int, ...]) -> Maps:
    batch, height, width, channels = shape
    x = windows.reshape(batch, height // WINDOW, width // WINDOW, WINDOW, WINDOW, channels)
    return x.swapaxes(2, 3).reshape(shape)


def _wrap_mask(batch: int, height: int, width: int) -> Float[Array, "windows 1 49 49"]:
    """Stops attention between the opposite edges that a cyclic shift brings together."""
    wrapped_rows, wrapped_columns = (jnp.arange(n) >= n - SHIFT for n in (height, width))
    regions = 2 * wrapped_rows[:, None].astype(int) + wrapped_columns[None].astype(int)
    regions = _to_windows(jnp.broadcast_to(regions[None, ..., None], (batch, height, width, 1)))
    return jnp.where(regions == regions.swapaxes(1, 2), 0.0, -100.0)[:, None]


class WindowAttention(SelfAttention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.relative_position_bias_table = parameter(((2 * WINDOW - 1) ** 2, heads), small_normal)

    def position_bias(self) -> Float[Array, "1 heads 49 49"]:
        rows, columns = (a[:, None] - a + WINDOW - 1 for a in divmod(np.arange(WINDOW**2), WINDOW))
        table = self.relative_position_bias_table[...]
        return table[rows * (2 * WINDOW - 1) + columns].transpose(2, 0, 1)[None]


class SwinBlock(Block):
    def __init__(self, width: int, shift: int, drop_rate: float) -> None:
        self.norm1, self.attn = LayerNorm(width), WindowAttention(width, width // 32)
        self.norm2, self.mlp = LayerNorm(width), Mlp(width)
        self.shift, self.drop_rate = shift, drop_rate

    def forward(self, x: Maps, key: Key) -> Maps:
        keys = split(key)
        x = x + drop_path(self._attend(self.norm1(x)), self.drop_rate, next(keys))
        return x + drop_path(self.mlp(self.norm2(x)), self.drop_rate, next(keys))

    def _attend(self, x: Maps) -> Maps:
        _, height, width, _ = x.shape
        x = jnp.roll(x, (-self.shift, -self.shift), (1, 2))
        x = jnp.pad(x, ((0, 0), (0, -height % WINDOW), (0, -width % WINDOW), (0, 0)))
        bias = self.attn.position_bias()
        if self.shift:
            bias += _wrap_mask(*x.shape[:3])
        x = _from_windows(self.attn(_to_windows(x), bias), x.shape)
        return jnp.roll(x[:, :height, :width], (self.shift, self.shift), (1, 2))


class PatchMerging(nnx.Module):
    def __init__(self, inputs: int) -> None:
        self.norm = LayerNorm(4 * inputs)
        self.reduction = Linear(4 * inputs, 2 * inputs, bias=False)

    def __call__(self, x: Maps) -> Maps:
        x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
        batch, height, width, channels = x.shape
        x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).transpose(0, 1, 3, 4, 2, 5)
        return self.reduction(self.norm(x.reshape(batch, height // 2, width // 2, 4 * channels)))


class PatchEmbedding(nnx.Module):
    def __init__(self, bands: int, width: int) -> None:
        self.proj = Conv(bands, width, 4, stride=4, padding=(0, 0), bias=True, init=torch_default)
        self.norm = LayerNorm(width)


class Stage(nnx.Module):
    def __init__(self, width: int, merges: bool, shift: int, drop_rates: list[float]) -> None:
        self.downsample = PatchMerging(width // 2) if merges else Chain()
        self.blocks = nnx.List(
            SwinBlock(width, shift * (index % 2), rate) for index, rate in enumerate(drop_rates)
        )


class Swin(Encoder):
    channels, strides = (96, 192, 384, 768), (4, 8, 16, 32)
    size_multiple, first_conv = 4, "patch_embed.proj"

    def __init__(self, bands: int, config: ModelConfig) -> None:
        self.patch_embed = PatchEmbedding(bands, 96)
        drop_rates = np.split(np.linspace(0, 0.1, 12), [2, 4, 10])
        self.layers = nnx.List(
            Stage(width, stride > 4, SHIFT * (config.swin_size > stride * WINDOW), rates.tolist())
            for width, stride, rates in zip(self.channels, self.strides, drop_rates, strict=True)
        )

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        x = self.patch_embed.norm(self.patch_embed.proj(images))
        features, keys = [], split(key)
        for stage in self.layers:
            x = stage.downsample(x)
            for block in stage.blocks:
                x = block(x, next(keys))
            features.append(x)
        return features
