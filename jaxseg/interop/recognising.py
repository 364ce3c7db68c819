"""Working out which network a bare state dict holds, from its names and shapes."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from jaxseg.config.model import ENCODERS, ModelConfig
from jaxseg.errors import UserError
from jaxseg.interop.names import smp_encoder_names
from jaxseg.models import Encoder, build_encoder
from jaxseg.models.arrays import Arrays, variables
from jaxseg.models.renaming import Names, rename, transformers_names
from jaxseg.models.torch_weights import torch_shapes

_ROOT = re.compile(r"((?:[^.]+\.)*?)(?:decoder\.|decode_head\.|classifier\.0\.convs\.)")
# For each decoder: a layer that only it has, and the layers that show its widths.
_DECODERS = {
    "unet": (r"decoder\.blocks\.", [rf"decoder\.blocks\.{i}\.conv" for i in range(5)]),
    "fpn": (r"decoder\.seg_blocks\.", [r"decoder\.p\d\.", r"decoder\.seg_blocks\."]),
    "deeplabv3plus": (r"decoder\.block2\.", [r"decoder\.block2\."]),
    "deeplabv3": (r"(decoder\.(aspp|0)|classifier\.0)\.convs\.", [r".*\.project\."]),
    "segformer": (r"decoder\.mlp_stage\.|decode_head\.", [r".*\.(fuse_stage|batch_norm)\."]),
    "lanenet": (r"decoder\.branches\.", []),
}
_HEAD = r"(segmentation_head\.0|classifier\.4|decode_head\.classifier)\."


def find_prefix(tensors: Arrays, source: str) -> str:
    """What comes before the network's own names, such as Lightning's `state_dict.model.`."""
    prefixes = sorted({match[1] for name in tensors if (match := _ROOT.match(name))})
    if not prefixes:
        raise UserError(
            f"{source} holds no smp model, torchvision DeepLabV3 or transformers SegFormer. "
            "For an encoder alone, train with --config.model.weights=FILE."
        )
    if len(prefixes) > 1:
        raise UserError(
            f"{source} holds several networks. Choose: --prefix {' or '.join(prefixes)}"
        )
    return prefixes[0]


def recognise(tensors: Arrays, source: str) -> dict[str, Any]:
    """The `ModelConfig` fields that the tensors show. The closest match leaves the best error."""
    decoder = next((name for name, (mark, _) in _DECODERS.items() if _like(tensors, mark)), None)
    if decoder is None:
        raise UserError(f"{source} has a decoder that is none of {', '.join(_DECODERS)}.")
    fields: dict[str, Any] = {"decoder": decoder, **_encoder(tensors, source)}
    widths = [_width(tensors, layers) for layers in _DECODERS[decoder][1]]
    if all(widths):
        fields["decoder_channels"] = widths
    if decoder.startswith("deeplab"):
        fields["separable"] = bool(_like(tensors, r".*\.convs\.[123]\.0\.[01]\."))
    if decoder == "fpn":
        head = _like(tensors, _HEAD + "weight")
        fields["merge"] = "cat" if head and head[0][1:2] == (4 * widths[1],) else "add"
    return fields | {"attention": bool(_like(tensors, r"decoder\..*\.[cs]SE\."))}


def count_outputs(tensors: Arrays) -> int:
    return _width(tensors, _HEAD) or 1


def _like(tensors: Arrays, pattern: str) -> list[tuple[int, ...]]:
    return [tensor.shape for name, tensor in tensors.items() if re.match(pattern, name)]


def _width(tensors: Arrays, layers: str) -> int:
    """The commonest number of outputs in these layers, so that one bad tensor is outvoted."""
    votes = Counter(shape[0] for shape in _like(tensors, layers) if shape)
    return max(votes, key=votes.__getitem__, default=0)


def _encoder(tensors: Arrays, source: str) -> dict[str, str]:
    found = {
        (name, tensor.shape)
        for name, tensor in tensors.items()
        if re.match(r"(encoder|backbone|segformer)\.", name)
    }
    best, best_share = {}, 0.5
    for config, encoder, names in _candidates():
        expected = set(torch_shapes(encoder, names).items())
        share = len(expected & found) / len(expected | found)
        if share > best_share:
            best, best_share = {"encoder": config.encoder, "convention": config.convention}, share
        if len(expected ^ found) <= 2:  # All but the bands of the first layer.
            break
    if not best:
        raise UserError(f"{source} has an encoder that is not in `jaxseg models`.")
    return best


def _candidates() -> Iterator[tuple[ModelConfig, Encoder, Names]]:
    for name, conventions in ENCODERS.items():
        encoder = build_encoder(name, abstract=True)
        paths = variables(encoder)
        for convention in conventions:
            config = ModelConfig(encoder=name, convention=convention)
            if convention == "torchvision":
                namings = [rename(paths, prefix="backbone.")]
            elif name == "dinov2_small":
                namings = [rename(paths, prefix="encoder.model.")]
            elif convention == "transformers":
                namings = transformers_names(name, paths)
            else:
                namings = [smp_encoder_names(encoder, config)]
            yield from ((config, encoder, names) for names in namings)
