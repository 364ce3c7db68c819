"""What each PyTorch library calls a whole network's variables."""

from typing import Any

from jaxseg.config.model import ModelConfig
from jaxseg.interop.smp_config import encoder_name
from jaxseg.models import Segmenter
from jaxseg.models.arrays import variables
from jaxseg.models.renaming import (
    Names,
    Rules,
    efficientnet_pytorch_names,
    rename,
    transformers_names,
)

# timm's feature extractor flattens a model's outermost Sequentials.
_FLATTENED: Rules = ((r"^(stem|stages|layers)\.", r"\1_"),)
_NUMBERED_DEEPLAB: Rules = (
    (r"^decoder\.aspp", "decoder.0"),
    (r"^decoder\.conv", "decoder.1"),
    (r"^decoder\.bn", "decoder.2"),
)
_TORCHVISION: Rules = (
    *_NUMBERED_DEEPLAB,
    (r"^decoder", "classifier"),
    (r"^segmentation_head\.0", "classifier.4"),
    (r"^encoder", "backbone"),
)


def smp_encoder_names(encoder: Any, config: ModelConfig) -> Names:
    if config.encoder.startswith("efficientnet") and config.convention == "smp":
        return efficientnet_pytorch_names(encoder, "encoder.")
    if encoder_name(config.encoder, config.convention).startswith("tu-"):
        prefix = "encoder.model.body." if config.encoder == "xception" else "encoder.model."
        return rename(variables(encoder), _FLATTENED, prefix)
    return rename(variables(encoder), prefix="encoder.")


def smp_names(model: Segmenter, config: ModelConfig, rules: Rules = ()) -> Names:
    """The names in smp, and in the twins of what smp cannot build."""
    return _joined(model, smp_encoder_names(model.encoder, config), rules)


def known_names(model: Segmenter, config: ModelConfig) -> list[Names]:
    """Every naming under which this network can arrive."""
    known = [smp_names(model, config)]
    if config.decoder == "deeplabv3":  # Before smp 0.5, its layers had numbers.
        known.append(smp_names(model, config, _NUMBERED_DEEPLAB))
    if config.convention == "torchvision":
        known.append(rename(variables(model), _TORCHVISION))
    if config.convention == "transformers" and config.encoder.startswith("mit"):
        for encoder in transformers_names(config.encoder, variables(model.encoder)):
            known += [_joined(model, encoder, _head(n)) for n in ("linear_c", "linear_projections")]
    return known


def _head(projections: str) -> Rules:
    """smp lists SegFormer's projections coarsest first, and transformers finest first."""
    return (
        (r"mlp_stage\.(\d)\.linear", lambda match: f"{projections}.{3 - int(match[1])}.proj"),
        (r"fuse_stage\.0", "linear_fuse"),
        (r"fuse_stage\.1", "batch_norm"),
        (r"^decoder", "decode_head"),
        (r"^segmentation_head\.0", "decode_head.classifier"),
    )


def _joined(model: Segmenter, encoder: Names, rules: Rules) -> Names:
    rest = rename((path for path in variables(model) if not path.startswith("encoder.")), rules)
    return {f"encoder.{path}": names for path, names in encoder.items()} | rest
