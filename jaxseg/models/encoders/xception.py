"""Xception (Chollet 2017). It pools to downsample, so DeepLab cannot dilate it."""

from itertools import pairwise

from flax import nnx
from jax.nn import relu

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.layers import Apply, BatchNorm, Block, Chain, Conv, Key, Maps


class Separable(nnx.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.conv1 = Conv(inputs, inputs, 3, groups=inputs)
        self.pointwise = Conv(inputs, outputs)

    def __call__(self, x: Maps) -> Maps:
        return self.pointwise(self.conv1(x))


class XceptionBlock(Block):
    """A separable convolution between each pair of `widths`. A block that widens also halves."""

    def __init__(self, *widths: int, starts_with_relu: bool = True) -> None:
        self.rep = Chain()
        for inputs, outputs in pairwise(widths):
            if starts_with_relu or len(self.rep):
                self.rep.append(Apply(relu))
            norm = BatchNorm(outputs, after=f"{len(self.rep)}.pointwise")
            self.rep.extend([Separable(inputs, outputs), norm])
        self.halves = widths[0] != widths[-1]
        if self.halves:
            self.skip = Conv(widths[0], widths[-1], stride=2)
            self.skipbn = BatchNorm(widths[-1], after="skip")

    def forward(self, x: Maps) -> Maps:
        if self.halves:
            return ops.max_pool(self.rep(x)) + self.skipbn(self.skip(x))
        return self.rep(x) + x


class Xception(Encoder):
    channels, strides, first_conv = (64, 128, 256, 728, 2048), (2, 4, 8, 16, 32), "conv1"

    def __init__(self, bands: int, config: ModelConfig) -> None:
        # timm leaves the stem unpadded, and takes its features after a ReLU.
        self.from_timm = config.convention == "timm"
        self.min_size = 32 if self.from_timm else 1
        padding = (0, 0) if self.from_timm else None
        self.conv1 = Conv(bands, 32, 3, stride=2, padding=padding)
        self.bn1 = BatchNorm(32, relu, after="conv1")
        self.conv2 = Conv(32, 64, 3, padding=padding)
        self.bn2 = BatchNorm(64, relu, after="conv2")
        widths = [(64, 128, 128), (128, 256, 256), (256, 728, 728), *[(728,) * 4] * 8]
        for index, block in enumerate([*widths, (728, 728, 1024)]):
            setattr(self, f"block{index + 1}", XceptionBlock(*block, starts_with_relu=index > 0))
        self.conv3 = Separable(1024, 1536)
        self.bn3 = BatchNorm(1536, relu, after="conv3.pointwise")
        self.conv4 = Separable(1536, 2048)
        self.bn4 = BatchNorm(2048, after="conv4.pointwise")

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        x = self.bn2(self.conv2(self.bn1(self.conv1(images))))
        features = [x]
        for index in range(1, 13):
            x = getattr(self, f"block{index}")(x)
            if index in (1, 2, 11):
                features.append(x)
        features.append(self.bn4(self.conv4(self.bn3(self.conv3(x)))))
        return [relu(feature) for feature in features] if self.from_timm else features
