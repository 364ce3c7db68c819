"""The Mix Transformer of SegFormer, written from the paper (Xie et al. 2021)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Downsampling, Encoder
from jaxseg.models.encoders.transformer import Mlp
from jaxseg.models.initial import he_depthwise
from jaxseg.models.layers import (
    Block,
    Conv,
    Key,
    LayerNorm,
    Linear,
    Maps,
    drop_path,
    gelu,
    split,
)


@dataclass(frozen=True)
class _Stage:
    width: int
    heads: int
    reduction: int
    dilation: int
    epsilon: float


class ReducedAttention(nnx.Module):
    """Every position attends to a map that is `reduction` times smaller on each side."""

    def __init__(self, stage: _Stage) -> None:
        width, size, dilation = stage.width, stage.reduction, stage.dilation
        self.q, self.kv = Linear(width, width), Linear(width, 2 * width)
        self.proj = Linear(width, width)
        self.heads, self.reduces = stage.heads, size > 1
        if self.reduces:
            # In a dilated stage, smp takes the stride from this convolution too.
            stride, margin = (size, 0) if dilation == 1 else (1, size // 2 * dilation)
            padding = (margin, margin)
            self.sr = Conv(
                width, width, size, stride=stride, dilation=dilation, padding=padding, bias=True
            )
            self.norm = LayerNorm(width)

    def __call__(self, x: Maps) -> Maps:
        tokens = (len(x), -1, x.shape[-1])
        context = self.norm(self.sr(x)) if self.reduces else x
        key, value = jnp.split(self.kv(context.reshape(tokens)), 2, axis=-1)
        mixed = ops.attend(self.q(x.reshape(tokens)), key, value, self.heads)
        return self.proj(mixed).reshape(x.shape)


class MixMlp(Mlp):
    """A depthwise convolution between the two layers stands in for position embeddings."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(width)
        hidden = 4 * width
        conv = Conv(
            hidden, hidden, 3, dilation=dilation, groups=hidden, bias=True, init=he_depthwise
        )
        self.dwconv = nnx.Dict(dwconv=conv)

    def __call__(self, x: Maps) -> Maps:
        return self.fc2(gelu(self.dwconv["dwconv"](self.fc1(x))))


class MixBlock(Block):
    def __init__(self, stage: _Stage, drop_rate: float) -> None:
        self.norm1, self.attn = LayerNorm(stage.width, stage.epsilon), ReducedAttention(stage)
        self.norm2 = LayerNorm(stage.width, stage.epsilon)
        self.mlp, self.drop_rate = MixMlp(stage.width, stage.dilation), drop_rate

    def forward(self, x: Maps, key: Key) -> Maps:
        keys = split(key)
        x = x + drop_path(self.attn(self.norm1(x)), self.drop_rate, next(keys))
        return x + drop_path(self.mlp(self.norm2(x)), self.drop_rate, next(keys))


class OverlappingPatches(nnx.Module):
    def __init__(self, inputs: int, width: int, size: int, plan: Downsampling) -> None:
        stride, dilation = plan.step(size)
        self.proj = Conv(inputs, width, 2 * size - 1, stride=stride, dilation=dilation, bias=True)
        self.norm = LayerNorm(width)

    def __call__(self, x: Maps) -> Maps:
        return self.norm(self.proj(x))


class MixTransformer(Encoder):
    min_size, first_conv = 32, "patch_embed1.proj"

    def __init__(
        self,
        bands: int,
        config: ModelConfig,
        *,
        depths: tuple[int, ...],
        widths: tuple[int, ...] = (64, 128, 320, 512),
    ) -> None:
        self.channels, self.strides = widths, ()
        plan = Downsampling(config, 1)
        epsilon = 1e-5 if config.convention == "transformers" else 1e-6
        drop_rates = iter(np.linspace(0, 0.1, sum(depths)).tolist())
        for index, (width, heads) in enumerate(zip(widths, (1, 2, 5, 8), strict=True)):
            inputs, size = (widths[index - 1], 2) if index else (bands, 4)
            setattr(self, f"patch_embed{index + 1}", OverlappingPatches(inputs, width, size, plan))
            stage = _Stage(width, heads, 8 >> index, plan.dilation, epsilon)
            blocks = nnx.List(MixBlock(stage, next(drop_rates)) for _ in range(depths[index]))
            setattr(self, f"block{index + 1}", blocks)
            setattr(self, f"norm{index + 1}", LayerNorm(width, epsilon))
            self.strides += (plan.total,)

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        features, keys = [images], split(key)
        for stage in range(1, 5):
            x = getattr(self, f"patch_embed{stage}")(features[-1])
            for block in getattr(self, f"block{stage}"):
                x = block(x, next(keys))
            features.append(getattr(self, f"norm{stage}")(x))
        return features[1:]
