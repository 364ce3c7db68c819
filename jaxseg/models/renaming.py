"""Other libraries' names for the tensors of an encoder."""

import re
from collections.abc import Sequence

import numpy as np
from flax import nnx

from jaxseg.models.arrays import Arrays, variables

Rules = Sequence[tuple[str, str]]

# transformers 5 renamed these layers in memory, and still saves the older names.
_MIT: Rules = (
    (r"^segformer\.", ""),
    (r"^(?:encoder\.patch_embeddings\.(\d)|stages\.(\d)\.patch_embeddings)", r"patch_embed#\1\2"),
    (r"^(?:encoder\.block\.(\d)|stages\.(\d)\.blocks)", r"block#\1\2"),
    (r"^(?:encoder\.layer_norm\.(\d)|stages\.(\d)\.layer_norm)", r"norm#\1\2"),
    (r"layer_norm_1|layernorm_before", "norm1"),
    (r"layer_norm_2|layernorm_after", "norm2"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"attention\.(self\.|sequence_reduction\.)?", "attn."),
    (r"attn\.(query|q_proj)", "attn.q"),
    (r"sequence_reduction", "sr"),
    (r"layer_norm", "norm"),
    (r"mlp\.dense", "mlp.fc"),
)
_DINOV2: Rules = (
    (r"^dinov2\.", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^(encoder\.)?layers?\.", "blocks."),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"attention\.(attention\.)?", "attn."),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)
_PROJECTIONS: Rules = ((r"\.(q|k|v)(uery|ey|alue|_proj)\.", r".\1."),)


def rename(tensors: Arrays, rules: Rules) -> Arrays:
    """Applies each substitution in turn. `#` before a digit counts it from 1 rather than 0."""

    def renamed(name: str) -> str:
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return re.sub(r"#(\d)", lambda match: str(int(match[1]) + 1), name)

    return {renamed(name): tensor for name, tensor in tensors.items()}


def from_transformers(encoder: str, tensors: Arrays) -> Arrays:
    """Converts a MiT or DINOv2 of transformers. Other tensors pass through unchanged."""
    if encoder.startswith("mit_"):
        return _fuse(rename(tensors, [*_MIT, *_PROJECTIONS]), "kv")
    if encoder == "dinov2_small":
        return _fuse(rename(tensors, [*_DINOV2, *_PROJECTIONS]), "qkv")
    return tensors


def _fuse(tensors: Arrays, letters: str) -> Arrays:
    """Stacks separate attention projections into one. A bad set stays apart, to be reported."""
    tensors = dict(tensors)
    for name in [name for name in tensors if ".attn.k." in name]:
        parts = [name.replace(".attn.k.", f".attn.{letter}.") for letter in letters]
        if all(part in tensors and tensors[part].shape == tensors[name].shape for part in parts):
            fused = np.concatenate([tensors.pop(part) for part in parts])
            tensors[name.replace(".attn.k.", f".attn.{letters}.")] = fused
    return tensors


def efficientnet_pytorch_names(encoder: nnx.Module) -> dict[str, str]:
    """What smp's own EfficientNet, from efficientnet-pytorch, calls each variable."""
    layers = {"conv_stem": "_conv_stem", "bn1": "_bn0"}
    theirs = "_expand_conv _bn0 _depthwise_conv _bn1 _project_conv _bn2".split()  # noqa: SIM905
    blocks = [
        (f"blocks.{stage}.{index}", block)
        for stage, members in enumerate(encoder.blocks)  # type: ignore[attr-defined]
        for index, block in enumerate(members)
    ]
    for number, (path, block) in enumerate(blocks):
        ours = [name for name in block.order if name != "se"]
        pairs = dict(zip(ours, theirs[-len(ours) :], strict=True))
        pairs |= {"se.conv_reduce": "_se_reduce", "se.conv_expand": "_se_expand"}
        layers |= {f"{path}.{our}": f"_blocks.{number}.{their}" for our, their in pairs.items()}
    split = (path.rpartition(".") for path in variables(encoder))
    return {f"{layer}.{leaf}": f"{layers[layer]}.{leaf}" for layer, _, leaf in split}
