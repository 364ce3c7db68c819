"""ResNet (He et al. 2016), ResNeXt (Xie et al. 2017) and SE-ResNet (Hu et al. 2018)."""

from flax import nnx
from jax.nn import relu, sigmoid

from jaxseg import ops
from jaxseg.config.model import ModelConfig
from jaxseg.models.encoders.base import Downsampling, Encoder
from jaxseg.models.layers import (
    BatchNorm,
    Block,
    Chain,
    Conv,
    Key,
    Maps,
    conv_norm,
    global_mean,
    identity,
)


def _shortcut(inputs: int, outputs: int, stride: int) -> Chain:
    return Chain() if inputs == outputs else conv_norm(inputs, outputs, 1, identity, stride=stride)


class SqueezeExcite(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.fc1 = Conv(channels, channels // 16, bias=True)
        self.fc2 = Conv(channels // 16, channels, bias=True)

    def __call__(self, x: Maps) -> Maps:
        return x * sigmoid(self.fc2(relu(self.fc1(global_mean(x)))))


class BasicBlock(Block):
    def __init__(self, inputs: int, outputs: int, stride: int, plan: Downsampling) -> None:
        stride, dilation = plan.step(stride)
        self.conv1 = Conv(inputs, outputs, 3, stride=stride, dilation=dilation)
        self.bn1 = BatchNorm(outputs, relu, after="conv1")
        self.conv2 = Conv(outputs, outputs, 3, dilation=plan.dilation)
        self.bn2 = BatchNorm(outputs, after="conv2")
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Maps) -> Maps:
        y = self.bn1(self.conv1(x))
        return relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(Block):
    def __init__(
        self, inputs: int, outputs: int, stride: int, plan: Downsampling, groups: int, se: bool
    ) -> None:
        stride, dilation = plan.step(stride)
        width = outputs // 4 if groups == 1 else outputs // 2
        self.conv1 = Conv(inputs, width)
        self.bn1 = BatchNorm(width, relu, after="conv1")
        self.conv2 = Conv(width, width, 3, stride=stride, dilation=dilation, groups=groups)
        self.bn2 = BatchNorm(width, relu, after="conv2")
        self.conv3 = Conv(width, outputs)
        self.bn3 = BatchNorm(outputs, after="conv3")
        self.se = SqueezeExcite(outputs) if se else Chain()
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Maps) -> Maps:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x))))
        return relu(self.se(self.bn3(self.conv3(y))) + self.downsample(x))


class ResNet(Encoder):
    first_conv = "conv1"

    def __init__(
        self,
        bands: int,
        config: ModelConfig,
        *,
        depths: tuple[int, ...],
        bottleneck: bool = True,
        groups: int = 1,
        se: bool = False,
    ) -> None:
        self.conv1 = Conv(bands, 64, 7, stride=2)
        self.bn1 = BatchNorm(64, relu, after="conv1")
        self.channels, self.strides = (64,), (2,)
        plan = Downsampling(config, 4)
        for stage, depth in enumerate(depths):
            blocks, outputs = Chain(), (256 if bottleneck else 64) << stage
            for index in range(depth):
                inputs = outputs if index else self.channels[-1]
                shape = inputs, outputs, 2 if stage and not index else 1, plan
                blocks.append(Bottleneck(*shape, groups, se) if bottleneck else BasicBlock(*shape))
            setattr(self, f"layer{stage + 1}", blocks)
            self.channels += (outputs,)
            self.strides += (plan.total,)

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        features = [self.bn1(self.conv1(images))]
        x = ops.max_pool(features[0])
        for stage in range(1, 5):
            x = getattr(self, f"layer{stage}")(x)
            features.append(x)
        return features
