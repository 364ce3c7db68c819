"""The PyTorch network that equals a jaxseg one: smp's own, or else one assembled from its parts."""

import warnings
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch
from segmentation_models_pytorch.decoders.deeplabv3 import decoder as deeplab
from segmentation_models_pytorch.decoders.fpn.decoder import FPNDecoder
from segmentation_models_pytorch.decoders.segformer.decoder import SegformerDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn import functional

from jaxseg.config.model import ModelConfig
from jaxseg.interop import smp_config
from jaxseg.interop.lane_twin import LaneDecoder, LaneEncoder
from jaxseg.interop.names import smp_names
from jaxseg.models import Segmenter, build, resolve
from jaxseg.models.encoders import dinov2
from jaxseg.models.torch_weights import to_torch


def twin(config: ModelConfig, outputs: int, bands: int = 3) -> nn.Module:
    """A network with random weights that maps NCHW images to logits of their size."""
    config = resolve(config)
    arguments = smp_config.to_arguments(config, outputs, bands)
    if arguments is None:
        return Assembled(config, outputs, bands)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return getattr(smp, arguments.pop("_model_class"))(**arguments)


def filled_twin(model: Segmenter, config: ModelConfig, bands: int) -> nn.Module:
    """The twin of `model` with its weights, in evaluation mode."""
    network = twin(config, model.num_classes, bands)
    # smp keeps a few layers that it never runs.
    state = {name: torch.zeros_like(tensor) for name, tensor in network.state_dict().items()}
    ours = to_torch(model, smp_names(model, resolve(config)))
    network.load_state_dict(state | {name: torch.from_numpy(array) for name, array in ours.items()})
    return network.eval()


class Padded(nn.Module):
    """Pads images and crops logits as `Segmenter` does, so that a twin takes any size too."""

    def __init__(self, network: nn.Module, multiple: int, least: int) -> None:
        super().__init__()
        self.network, self.multiple, self.least = network, multiple, least

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        rows, columns = (
            (torch.sym_max(side, self.least) + self.multiple - 1) // self.multiple * self.multiple
            for side in (height, width)
        )
        logits = self.network(functional.pad(images, (0, columns - width, 0, rows - height)))
        return functional.pad(logits, (0, width - columns, 0, height - rows))


class Assembled(nn.Module):
    def __init__(self, config: ModelConfig, outputs: int, bands: int) -> None:
        super().__init__()
        shape = build(
            config.encoder,
            config.decoder,
            outputs,
            abstract=True,
            convention=config.convention,
            output_stride=config.output_stride,
            decoder_channels=config.decoder_channels,
            merge=config.merge,
        )
        self.encoder = _encoder(config, bands, shape.encoder.strides)
        self.decoder = _decoder(config, self.encoder.out_channels, shape)
        kernel = shape.decoder.head_kernel
        head = nn.Conv2d(shape.decoder.channels, outputs, kernel, padding=kernel // 2)
        self.segmentation_head = nn.Sequential(head)
        self.align_corners = shape.decoder.align_corners

    def forward(self, images: Tensor) -> Tensor:
        logits = self.segmentation_head(self.decoder(self.encoder(images)))
        return _resize(logits, images.shape[2:], align_corners=self.align_corners)


class Dinov2Pyramid(nn.Module):
    """timm's blocks, with position embeddings resized as transformers resizes them."""

    def __init__(self, bands: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.model = timm.create_model("vit_small_patch14_dinov2", in_chans=bands)
        self.strides, self.out_channels = strides, [bands, 0, *[dinov2.WIDTH] * 4]

    def forward(self, images: Tensor) -> list[Tensor]:
        vit, (batch, _, height, width) = self.model, images.shape
        grid = height // 16, width // 16
        patches = vit.patch_embed.proj(_resize(images, [side * dinov2.PATCH for side in grid]))
        positions = vit.pos_embed[:, 1:].mT.reshape(1, -1, dinov2.GRID, dinov2.GRID)
        patches = patches + _resize(positions, grid, "bicubic")
        first = (vit.cls_token + vit.pos_embed[:, :1]).expand(batch, -1, -1)
        x, maps = torch.cat([first, patches.flatten(2).mT], 1), []
        for index, block in enumerate(vit.blocks):
            x = block(x)
            if index in dinov2.TAPS:
                maps.append(vit.norm(x[:, 1:]).mT.reshape(patches.shape))
        levels = zip([*maps, maps[-1]], self.strides, strict=True)
        absent = images.new_zeros(batch, 0, height // 2, width // 2)
        return [images, absent, *(_resize(x, (height // s, width // s)) for x, s in levels)]


class TransformersDecoder(SegformerDecoder):
    """Works at the size of the finest map, where smp's works at a quarter of the image's."""

    def forward(self, features: list[Tensor]) -> Tensor:
        batch, _, height, width = features[2].shape
        image = features[2].new_zeros(batch, 0, 4 * height, 4 * width)
        return super().forward([image, *features[1:]])


def _resize(x: Tensor, size: Any, mode: str = "bilinear", align_corners: bool = False) -> Tensor:
    return functional.interpolate(x, size, mode=mode, align_corners=align_corners)


def _encoder(config: ModelConfig, bands: int, strides: tuple[int, ...]) -> nn.Module:
    if config.encoder == "lanenet":
        return LaneEncoder(bands)
    if config.encoder == "dinov2_small":
        return Dinov2Pyramid(bands, strides)
    name = smp_config.encoder_name(config.encoder, config.convention)
    options = smp_config.encoder_arguments(config)
    encoder = smp.encoders.get_encoder(name, bands, output_stride=strides[-1], **options)
    if config.convention == "transformers":
        for layer in encoder.modules():
            if isinstance(layer, nn.LayerNorm):
                layer.eps = 1e-5
    return encoder


def _decoder(config: ModelConfig, channels: list[int], shape: Segmenter) -> nn.Module:
    width, widths = shape.decoder.channels, config.decoder_channels
    match config.decoder:
        case "lanenet":
            return LaneDecoder()
        case "unet":
            return UnetDecoder(
                channels,
                widths or (256, 128, 64, 32, 16),
                attention_type="scse" if config.attention else None,
                interpolation_mode=config.interpolation,
            )
        case "fpn":
            options = {"merge_policy": config.merge, "interpolation_mode": config.interpolation}
            return FPNDecoder(channels, 5, *widths, **options)
        case "segformer":
            kind = TransformersDecoder if shape.decoder.any_size else SegformerDecoder
            return kind(channels, 5, width)
        case "deeplabv3":
            rates, separable = config.atrous_rates, bool(config.separable)
            return deeplab.DeepLabV3Decoder(channels[-1], width, rates, separable, 0.5)
    rates, separable = config.atrous_rates, config.separable is not False
    decoder = deeplab.DeepLabV3PlusDecoder(channels, 5, width, rates, 16, separable, 0.5)
    decoder.up.scale_factor = shape.encoder.strides[-1] / 4
    return decoder
