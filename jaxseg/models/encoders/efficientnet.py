"""EfficientNet (Tan and Le 2019) and MobileNetV3 (Howard et al. 2019): inverted residuals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from flax import nnx
from jax.nn import hard_sigmoid, hard_swish, relu, sigmoid

from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Downsampling, Encoder
from jaxseg.models.initial import he_depthwise, he_normal
from jaxseg.models.layers import (
    Activation,
    BatchNorm,
    Block,
    Conv,
    Key,
    Maps,
    drop_path,
    global_mean,
    split,
    tensorflow_padding,
)
from jaxseg.ops import silu

_FROM_SMP = ("smp", "smp_timm")


@dataclass(frozen=True)
class Unit:
    """One block. With a kernel of 1, it is a plain convolution."""

    kernel: int
    stride: int
    expansion: float
    outputs: int
    se: bool = True
    activation: Activation = silu


@dataclass(frozen=True)
class Design:
    stem: int
    stages: tuple[tuple[Unit, ...], ...]
    mobile: bool = False
    """MobileNetV3 has piecewise linear gates, and sizes them by the expanded width."""
    resolution: int = 224
    """The paper's image size. smp pads every image as TensorFlow would pad one of this size."""


def _round(channels: float) -> int:
    """The nearest multiple of 8 that loses under a tenth."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


def _repeat(unit: Unit, count: int) -> tuple[Unit, ...]:
    return unit, *[replace(unit, stride=1)] * (count - 1)


def efficientnet(width: float, depth: float, resolution: int) -> Design:
    b0 = [(3, 1, 1, 16, 1), (3, 2, 6, 24, 2), (5, 2, 6, 40, 2), (3, 2, 6, 80, 3)]
    b0 += [(5, 1, 6, 112, 3), (5, 2, 6, 192, 4), (3, 1, 6, 320, 1)]
    stages = tuple(
        _repeat(Unit(kernel, stride, expansion, _round(outputs * width)), math.ceil(count * depth))
        for kernel, stride, expansion, outputs, count in b0
    )
    return Design(_round(32 * width), stages, resolution=resolution)


_early, _late = partial(Unit, se=False, activation=relu), partial(Unit, activation=hard_swish)
MOBILENET_SMALL = Design(
    16,
    (
        (_early(3, 2, 1, 16, se=True),),
        (_early(3, 2, 4.5, 24), _early(3, 1, 3.67, 24)),
        (_late(5, 2, 4, 40), *_repeat(_late(5, 1, 6, 40), 2)),
        _repeat(_late(5, 1, 3, 48), 2),
        _repeat(_late(5, 2, 6, 96), 3),
        (_late(1, 1, 1, 576),),
    ),
    mobile=True,
)
MOBILENET_LARGE = Design(
    16,
    (
        (_early(3, 1, 1, 16),),
        (_early(3, 2, 4, 24), _early(3, 1, 3, 24)),
        _repeat(_early(5, 2, 3, 40, se=True), 3),
        tuple(_late(3, s, e, 80, se=False) for s, e in [(2, 6), (1, 2.5), (1, 2.3), (1, 2.3)]),
        _repeat(_late(3, 1, 6, 112), 2),
        _repeat(_late(5, 2, 6, 160), 3),
        (_late(1, 1, 1, 960),),
    ),
    mobile=True,
)


class _Layers:
    """Makes a network's layers in order, with the padding and epsilon of its convention."""

    def __init__(self, design: Design, config: ModelConfig) -> None:
        self.design, self.convention = design, config.convention
        self.plan = Downsampling(config, 1)
        options: dict[str, dict[str, Any]] = {
            "smp": {"epsilon": 1e-3, "momentum": 0.01},
            "timm_tf": {"epsilon": 1e-3},
        }
        self.norm: Callable[..., BatchNorm] = partial(
            BatchNorm, **options.get(config.convention, {})
        )

    def conv(self, inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> Conv:
        nominal_size = math.ceil(self.design.resolution / self.plan.total)
        stride, dilation = self.plan.step(stride)
        paddings: dict[str, Any] = {
            "smp": tensorflow_padding(nominal_size, kernel, stride, dilation),
            "timm_tf": "tensorflow",
        }
        return Conv(
            inputs,
            outputs,
            kernel,
            stride=stride,
            dilation=dilation,
            groups=groups,
            padding=paddings.get(self.convention) if stride > 1 else None,
            init=he_depthwise if groups > 1 else he_normal,
        )


class SqueezeExcite(nnx.Module):
    def __init__(self, inputs: int, width: int, mobile: bool) -> None:
        squeezed = _round(width / 4) if mobile else inputs // 4
        self.conv_reduce = Conv(width, squeezed, bias=True)
        self.conv_expand = Conv(squeezed, width, bias=True)
        self.activation: Activation = relu if mobile else silu
        self.gate: Activation = hard_sigmoid if mobile else sigmoid

    def __call__(self, x: Maps) -> Maps:
        return x * self.gate(self.conv_expand(self.activation(self.conv_reduce(global_mean(x)))))


class InvertedResidual(Block):
    """Expands, filters each channel, gates and projects. timm numbers the norms that exist."""

    def __init__(self, inputs: int, unit: Unit, layers: _Layers, drop_rate: float) -> None:
        self.order: tuple[str, ...] = ()
        self.drop_rate, self.residual = drop_rate, False
        width = _round(inputs * unit.expansion)
        norms = iter(("bn1", "bn2", "bn3"))

        def add(name: str, layer: nnx.Module) -> None:
            setattr(self, name, layer)
            self.order += (name,)

        def add_conv(name: str, conv: Conv, *activation: Activation) -> None:
            add(name, conv)
            add(next(norms), layers.norm(conv.weight.shape[-1], *activation, after=name))

        if unit.kernel == 1:
            add_conv("conv", Conv(inputs, unit.outputs), unit.activation)
            return
        if width != inputs:
            add_conv("conv_pw", Conv(inputs, width), unit.activation)
        depthwise = layers.conv(width, width, unit.kernel, unit.stride, groups=width)
        self.residual = depthwise.stride == 1 and inputs == unit.outputs
        add_conv("conv_dw", depthwise, unit.activation)
        if unit.se:
            add("se", SqueezeExcite(inputs, width, layers.design.mobile))
        add_conv("conv_pw" if width == inputs else "conv_pwl", Conv(width, unit.outputs))

    def forward(self, x: Maps, key: Key) -> Maps:
        y = x
        for name in self.order:
            y = getattr(self, name)(y)
        return x + drop_path(y, self.drop_rate, key) if self.residual else y


class EfficientNet(Encoder):
    first_conv = "conv_stem"

    def __init__(self, bands: int, config: ModelConfig, *, design: Design) -> None:
        layers = _Layers(design, config)
        self.conv_stem = layers.conv(bands, design.stem, 3, 2)
        activation = hard_swish if design.mobile else silu
        self.bn1 = layers.norm(design.stem, activation, after="conv_stem")
        units = [unit for stage in design.stages for unit in stage]
        self.taps = _taps(units, config)
        if config.output_stride in (8, 16):
            # The last dilation starts at the stride-16 tap, which smp's B0 puts inside a stage.
            tap = self.taps[3]
            units[tap:] = [replace(u, stride=1 if i else 2) for i, u in enumerate(units[tap:])]
        drop_rate = 0.2 if config.convention in _FROM_SMP else 0.0
        blocks, outputs = [], [(design.stem, 2)]
        for index, unit in enumerate(units):
            rate = drop_rate * index / len(units)
            blocks.append(InvertedResidual(outputs[-1][0], unit, layers, rate))
            outputs.append((unit.outputs, layers.plan.total))
        remaining = iter(blocks)
        self.blocks = nnx.List(nnx.List(islice(remaining, len(s))) for s in design.stages)
        self.channels, self.strides = zip(*(outputs[tap] for tap in self.taps), strict=True)
        self.min_size = 32 if config.convention == "smp" else 1

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        outputs, keys = [self.bn1(self.conv_stem(images))], split(key)
        for stage in self.blocks:
            for block in stage:
                outputs.append(block(outputs[-1], next(keys)))
        return [outputs[tap] for tap in self.taps]


def _taps(units: list[Unit], config: ModelConfig) -> tuple[int, ...]:
    """How many blocks lie before each feature map: as a rule, all up to the next halving."""
    taps = [index for index, unit in enumerate(units) if unit.stride == 2] + [len(units)]
    if config.convention in _FROM_SMP:
        taps[0] = 0
    if (config.encoder, config.convention) == ("efficientnet_b0", "smp"):
        taps[3] = 9
    return tuple(taps)
