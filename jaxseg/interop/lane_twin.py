"""The lane net in PyTorch."""

import torch
from torch import Tensor, nn


def _conv(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation)


def _conv_norm(
    inputs: int, outputs: int, kernel: int, *activation: nn.Module, dilation: int = 1
) -> nn.Sequential:
    conv = _conv(inputs, outputs, kernel, dilation)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *activation)


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widens = inputs != 4 * width
        self.body = nn.Sequential(
            _conv_norm(inputs, width, 3 if widens else 1, nn.ELU()),
            _conv_norm(width, width, 3, nn.ELU(), dilation=3 if widens else 1),
            _conv_norm(width, 4 * width, 1),
        )
        self.shortcut = _conv_norm(inputs, 4 * width, 3) if widens else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


class LaneEncoder(nn.Module):
    out_channels = (512, 1024)

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.stem = _conv_norm(bands, 64, 3, nn.ReLU())
        self.stages = nn.Sequential()
        for inputs, width, identity_blocks in ((64, 64, 2), (256, 128, 3), (512, 256, 2)):
            depthwise = nn.Conv2d(inputs, inputs, 2, stride=2, groups=inputs, bias=False)
            blocks = [Residual(n, width) for n in (inputs, *[4 * width] * identity_blocks)]
            self.stages.append(nn.Sequential(depthwise, _conv(inputs, inputs), *blocks))

    def forward(self, images: Tensor) -> list[Tensor]:
        skip = self.stages[1](self.stages[0](self.stem(images)))
        return [skip, self.stages[2](skip)]


def _refine(inputs: int, width: int) -> nn.Sequential:
    layers = _conv(inputs, width, 3), nn.ELU(), _conv(width, width // 2), nn.ELU()
    return nn.Sequential(*layers, nn.BatchNorm2d(width // 2))


class LaneDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pooled = nn.Sequential(_conv_norm(1024, 256, 1), nn.AvgPool2d(3, stride=1, padding=1))
        dilated = [_conv_norm(1024, 256, 3, dilation=dilation) for dilation in (3, 5, 7)]
        self.branches = nn.ModuleList([pooled, *dilated])
        self.fuse = nn.Sequential(_conv(1024, 1024, 3), nn.ELU(), _conv(1024, 512), nn.ReLU())
        self.up = nn.ModuleList(nn.ConvTranspose2d(n, n, 3, 2, 1, 1) for n in (512, 256, 128))
        self.refine = nn.ModuleList([_refine(1024, 512), _refine(256, 256), _conv(128, 128, 3)])

    def forward(self, features: list[Tensor]) -> Tensor:
        skip, x = features
        x = self.fuse(torch.cat([branch(x) for branch in self.branches], 1))
        x = self.refine[0](torch.cat([self.up[0](x).relu(), skip], 1))
        x = self.refine[1](self.up[1](x).relu())
        return self.refine[2](self.up[2](x).relu()).relu()
