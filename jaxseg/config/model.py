"""Which network to build, and the names that can be checked before JAX loads."""

from dataclasses import dataclass
from typing import Literal

from jaxseg.errors import UserError, unknown

Convention = Literal["auto", "smp", "timm", "timm_tf", "smp_timm", "torchvision", "transformers"]

ENCODERS: dict[str, tuple[Convention, ...]] = {
    **dict.fromkeys(("resnet18", "resnet34"), ("smp", "timm")),
    **dict.fromkeys(("resnet50", "resnet101"), ("smp", "timm", "torchvision")),
    "resnext50_32x4d": ("smp", "timm"),
    "seresnet50": ("timm",),
    **{f"efficientnet_b{size}": ("timm", "smp", "timm_tf", "smp_timm") for size in range(5)},
    "mobilenetv3_small": ("timm",),
    "mobilenetv3_large": ("timm",),
    "xception": ("smp", "timm"),
    "convnext_tiny": ("timm",),
    "swin_tiny": ("timm",),
    **{f"mit_b{size}": ("smp", "transformers") for size in range(6)},
    "dinov2_small": ("transformers",),
    "lanenet": ("auto",),
}
"""Each encoder, with the libraries whose version of it can be built. The first is the default."""

DECODERS = ("unet", "fpn", "deeplabv3", "deeplabv3plus", "segformer", "lanenet")

_ONLY_WITH = {
    ("resnet", "torchvision"): ("deeplabv3",),
    ("mit", "transformers"): ("segformer",),
    ("xception", "timm"): ("unet", "segformer"),
}

CUSTOM = "custom"
"""What a run records as its encoder or decoder when that is the user's own module."""


@dataclass(kw_only=True, slots=True)
class ModelConfig:
    encoder: str = "auto"
    """`jaxseg models` lists them. `auto` is resnet18 on a CPU and resnet34 on an accelerator."""
    decoder: str = "unet"
    weights: str = "auto"
    """The encoder's starting weights: `auto` for its default, a hub name, a file, or `none`."""
    single_logit: bool = False
    """Give two classes one output, the second class's logit, as binary PyTorch models do."""
    decoder_channels: tuple[int, ...] = ()
    """Widths in place of the decoder's own: five for unet, two for fpn, one for the others."""
    output_stride: int | None = None
    """DeepLab dilates its encoder past this stride: 8 for deeplabv3, 16 for deeplabv3plus."""
    atrous_rates: tuple[int, ...] = (12, 24, 36)
    """The dilations of DeepLab's three pyramid branches."""
    separable: bool | None = None
    """Whether those branches are depthwise-separable: in deeplabv3plus, but not in deeplabv3."""
    attention: bool = False
    """Add spatial and channel squeeze-and-excitation (scSE) to each unet block."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "nearest"
    """How unet and fpn enlarge the coarser map."""
    merge: Literal["add", "cat"] = "add"
    """How fpn joins its levels."""
    convention: Convention = "auto"
    """Whose padding, dilation and epsilons to follow where libraries differ. Imports set it."""
    swin_size: int = 224
    """The `img_size` of timm's Swin. Above 224, its last stage shifts its windows too."""


def check_names(config: ModelConfig) -> None:
    """Raises a UserError unless `config` describes a network that exists."""
    if config.encoder not in (*ENCODERS, "auto", CUSTOM):
        raise unknown("model.encoder", config.encoder, ENCODERS)
    if config.decoder not in (*DECODERS, CUSTOM):
        raise unknown("model.decoder", config.decoder, DECODERS)
    if (config.encoder == "lanenet") != (config.decoder == "lanenet"):
        raise UserError(
            "The lane net is one piece: set model.encoder and model.decoder to lanenet."
        )
    conventions = ENCODERS.get(config.encoder, ())
    if conventions and config.convention not in ("auto", *conventions):
        raise unknown(f"model.convention for {config.encoder}", config.convention, conventions)
    family = config.encoder.split("_")[0].rstrip("0123456789")
    if config.decoder not in (*_ONLY_WITH.get((family, config.convention), DECODERS), CUSTOM):
        raise UserError(
            f"{config.convention}'s {config.encoder} has no {config.decoder}. "
            "Set model.convention to auto."
        )
    if config.output_stride not in (None, 8, 16, 32):
        raise UserError(f"model.output_stride is {config.output_stride}; use 8, 16 or 32.")
    if config.output_stride and config.decoder not in ("deeplabv3", "deeplabv3plus", CUSTOM):
        raise UserError(f"model.output_stride is for DeepLab, not for {config.decoder}.")
    if len(config.atrous_rates) != 3 or min(config.atrous_rates) < 1:
        raise UserError("model.atrous_rates needs three positive numbers, such as 12,24,36.")
    widths, count = config.decoder_channels, {"unet": 5, "fpn": 2}.get(config.decoder, 1)
    if widths and (len(widths) != count or min(widths) < 1):
        raise UserError(f"model.decoder_channels needs {count} width(s) for {config.decoder}.")
    if widths and config.decoder == "fpn" and widths[1] % 32:
        raise UserError("fpn's second model.decoder_channels must be a multiple of its 32 groups.")
