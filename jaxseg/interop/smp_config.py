"""Between a `ModelConfig` and the constructor arguments in an smp folder's config.json."""

from typing import Any

from jaxseg.config.model import ENCODERS, Convention, ModelConfig
from jaxseg.errors import UserError

_CLASSES = {
    "unet": "Unet",
    "fpn": "FPN",
    "deeplabv3": "DeepLabV3",
    "deeplabv3plus": "DeepLabV3Plus",
    "segformer": "Segformer",
}
_WIDTHS = {
    "fpn": ("decoder_pyramid_channels", "decoder_segmentation_channels"),
    "deeplabv3": ("decoder_channels",),
    "deeplabv3plus": ("decoder_channels",),
    "segformer": ("decoder_segmentation_channels",),
}
_DEEPLAB = {
    "encoder_output_stride": "output_stride",
    "decoder_atrous_rates": "atrous_rates",
    "decoder_aspp_separable": "separable",
}
_FIELDS = {
    "unet": {"decoder_channels": "decoder_channels", "decoder_interpolation": "interpolation"},
    "fpn": {"decoder_merge_policy": "merge", "decoder_interpolation": "interpolation"},
    "deeplabv3": _DEEPLAB,
    "deeplabv3plus": _DEEPLAB,
    "segformer": {},
}
_TIMM_NAMES = {
    "mobilenetv3_small": "mobilenetv3_small_100",
    "mobilenetv3_large": "mobilenetv3_large_100",
    "xception": "legacy_xception",
    "swin_tiny": "swin_tiny_patch4_window7_224",
}
# These change training or what follows the logits, or can be read from the tensors.
_HARMLESS = {
    *("_model_class", "encoder_name", "encoder_weights", "in_channels", "classes", "activation"),
    *("aux_params", "upsampling", "decoder_dropout", "decoder_aspp_dropout", "drop_rate"),
    *("drop_path_rate", "strict_img_size", "dynamic_img_size"),
}
_FIXED: dict[str, tuple[Any, ...]] = {
    "encoder_depth": (5,),
    "decoder_use_norm": ("batchnorm", True, {"type": "batchnorm"}),
    "decoder_use_batchnorm": (True, None),
    "decoder_attention_type": (None, "scse"),
}


def encoder_name(encoder: str, convention: Convention) -> str:
    """What smp calls this version of the encoder."""
    dashed = encoder.replace("efficientnet_", "efficientnet-")
    return {
        "timm": f"tu-{_TIMM_NAMES.get(encoder, encoder)}",
        "torchvision": f"tu-{encoder}",
        "timm_tf": f"tu-tf_{encoder}",
        "smp_timm": f"timm-{dashed}",
    }.get(convention, dashed)


def encoder_arguments(config: ModelConfig) -> dict[str, Any]:
    """What smp passes on to timm."""
    is_swin = config.encoder == "swin_tiny"
    return {"img_size": config.swin_size, "strict_img_size": False} if is_swin else {}


def can_dilate(config: ModelConfig) -> bool:
    return config.encoder not in ("xception", "swin_tiny") and config.output_stride in (8, 16)


def to_arguments(config: ModelConfig, outputs: int, bands: int) -> dict[str, Any] | None:
    """The config.json of the smp model that equals a resolved `config`, if there is one."""
    foreign = config.convention in ("torchvision", "transformers") or config.decoder == "lanenet"
    if foreign or (config.output_stride and not can_dilate(config)):
        return None
    arguments = {
        "_model_class": _CLASSES[config.decoder],
        "encoder_name": encoder_name(config.encoder, config.convention),
        "encoder_weights": None,
        "in_channels": bands,
        "classes": outputs,
        **encoder_arguments(config),
        **dict(zip(_WIDTHS.get(config.decoder, ()), config.decoder_channels, strict=False)),
    }
    if config.decoder == "unet" and config.attention:
        arguments["decoder_attention_type"] = "scse"
    fields = {name: getattr(config, field) for name, field in _FIELDS[config.decoder].items()}
    return arguments | {name: value for name, value in fields.items() if value not in (None, ())}


def from_arguments(arguments: dict[str, Any], source: str) -> dict[str, Any]:
    """The `ModelConfig` fields that an smp config.json implies."""
    decoder = next((k for k, v in _CLASSES.items() if v == arguments["_model_class"]), None)
    if decoder is None:
        raise UserError(
            f"{source} is smp's {arguments['_model_class']}. "
            f"jaxseg imports {', '.join(_CLASSES.values())}."
        )
    fields: dict[str, Any] = {"decoder": decoder, **_encoder(arguments, source)}
    widths = _WIDTHS.get(decoder, ())
    for name, value in arguments.items():
        if name in _FIELDS[decoder]:
            fields[_FIELDS[decoder][name]] = value
        elif name == "img_size" and fields["encoder"] == "swin_tiny":
            fields["swin_size"] = _swin_size(value, source)
        elif name not in (*_HARMLESS, *widths) and value not in _FIXED.get(name, ()):
            raise UserError(f"{source} sets {name}={value!r}, which jaxseg cannot build.")
    if widths and all(name in arguments for name in widths):
        fields["decoder_channels"] = [arguments[name] for name in widths]
    return fields | {"attention": arguments.get("decoder_attention_type") == "scse"}


def _encoder(arguments: dict[str, Any], source: str) -> dict[str, str]:
    name = str(arguments.get("encoder_name", "resnet34"))
    untagged = name.split(".")[0].replace("tu-xception", "tu-legacy_xception")
    for encoder, conventions in ENCODERS.items():
        for convention in conventions:
            if encoder_name(encoder, convention) == untagged:
                return {"encoder": encoder, "convention": convention}
    raise UserError(f"{source} has the encoder {name}, which is not in `jaxseg models`.")


def _swin_size(size: int | list[int], source: str) -> int:
    sides = [size] if isinstance(size, int) else size
    if min(sides) <= 224 < max(sides):
        raise UserError(f"{source} sets img_size={size}; both sides must be 224, or both above.")
    return max(sides)
