"""Every network by name, with its default pretrained weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxseg.config.model import ModelConfig
from jaxseg.models.decoders.base import Decoder
from jaxseg.models.decoders.deeplab import DeepLabV3, DeepLabV3Plus
from jaxseg.models.decoders.fpn import FPN
from jaxseg.models.decoders.segformer import SegFormer
from jaxseg.models.decoders.unet import UNet
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.encoders.convnext import ConvNeXt
from jaxseg.models.encoders.dinov2 import Dinov2
from jaxseg.models.encoders.efficientnet import (
    MOBILENET_LARGE,
    MOBILENET_SMALL,
    EfficientNet,
    efficientnet,
)
from jaxseg.models.encoders.mit import MixTransformer
from jaxseg.models.encoders.resnet import ResNet
from jaxseg.models.encoders.swin import Swin
from jaxseg.models.encoders.xception import Xception
from jaxseg.models.lanenet import LaneDecoder, LaneEncoder

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NON_COMMERCIAL = "NVIDIA Source Code License (non-commercial)"


@dataclass(frozen=True)
class Weights:
    source: str
    """A hub name, a file or a folder."""
    licence: str = "apache-2.0"
    mean: tuple[float, ...] = IMAGENET_MEAN
    """Of red, green and blue, on a scale of 0 to 1."""
    std: tuple[float, ...] = IMAGENET_STD


@dataclass(frozen=True)
class Entry:
    make: Callable[[int, ModelConfig], Encoder]
    weights: Weights | None


def _timm(make: Callable[..., Encoder], name: str, licence: str = "apache-2.0") -> Entry:
    return Entry(make, Weights(f"timm/{name}", licence))


def _efficientnet(width: float, depth: float, resolution: int, name: str) -> Entry:
    return _timm(partial(EfficientNet, design=efficientnet(width, depth, resolution)), name)


def _mit(size: int, **shape: Any) -> Entry:
    return Entry(partial(MixTransformer, **shape), Weights(f"nvidia/mit-b{size}", NON_COMMERCIAL))


_resnet50 = partial(ResNet, depths=(3, 4, 6, 3))

ENCODERS = {
    "resnet18": _timm(partial(ResNet, depths=(2, 2, 2, 2), bottleneck=False), "resnet18.a1_in1k"),
    "resnet34": _timm(partial(_resnet50, bottleneck=False), "resnet34.tv_in1k", "bsd-3-clause"),
    "resnet50": _timm(_resnet50, "resnet50.a1_in1k"),
    "resnet101": _timm(partial(ResNet, depths=(3, 4, 23, 3)), "resnet101.a1h_in1k"),
    "resnext50_32x4d": _timm(partial(_resnet50, groups=32), "resnext50_32x4d.a1h_in1k"),
    "seresnet50": _timm(partial(_resnet50, se=True), "seresnet50.ra2_in1k"),
    "efficientnet_b0": _efficientnet(1.0, 1.0, 224, "efficientnet_b0.ra_in1k"),
    "efficientnet_b1": _efficientnet(1.0, 1.1, 240, "efficientnet_b1.ft_in1k"),
    "efficientnet_b2": _efficientnet(1.1, 1.2, 260, "efficientnet_b2.ra_in1k"),
    "efficientnet_b3": _efficientnet(1.2, 1.4, 300, "efficientnet_b3.ra2_in1k"),
    "efficientnet_b4": _efficientnet(1.4, 1.8, 380, "efficientnet_b4.ra2_in1k"),
    "mobilenetv3_small": _timm(
        partial(EfficientNet, design=MOBILENET_SMALL), "mobilenetv3_small_100.lamb_in1k"
    ),
    "mobilenetv3_large": _timm(
        partial(EfficientNet, design=MOBILENET_LARGE), "mobilenetv3_large_100.ra_in1k"
    ),
    "xception": Entry(
        Xception, Weights("timm/legacy_xception.tf_in1k", mean=(0.5,) * 3, std=(0.5,) * 3)
    ),
    "convnext_tiny": _timm(ConvNeXt, "convnext_tiny.fb_in1k"),
    "swin_tiny": _timm(Swin, "swin_tiny_patch4_window7_224.ms_in1k", "mit"),
    "mit_b0": _mit(0, depths=(2, 2, 2, 2), widths=(32, 64, 160, 256)),
    "mit_b1": _mit(1, depths=(2, 2, 2, 2)),
    "mit_b2": _mit(2, depths=(3, 4, 6, 3)),
    "mit_b3": _mit(3, depths=(3, 4, 18, 3)),
    "mit_b4": _mit(4, depths=(3, 8, 27, 3)),
    "mit_b5": _mit(5, depths=(3, 6, 40, 3)),
    "dinov2_small": Entry(Dinov2, Weights("facebook/dinov2-small")),
    "lanenet": Entry(LaneEncoder, None),
}

DECODERS: dict[str, Callable[[Encoder, ModelConfig], Decoder]] = {
    "unet": UNet,
    "fpn": FPN,
    "deeplabv3": DeepLabV3,
    "deeplabv3plus": DeepLabV3Plus,
    "segformer": SegFormer,
    "lanenet": LaneDecoder,
}
