"""Other libraries' names for a network's variables."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from jaxseg.models.arrays import variables

Names = dict[str, tuple[str, ...]]
"""For each variable, the PyTorch tensors that are stacked to make it: nearly always just one."""
Rules = Sequence[tuple[str, Any]]


def _stage(template: str) -> Any:
    """Stages count from 1 here and from 0 in transformers."""
    return lambda match: template.format(int(match[1]) - 1)


_MIT_SAVED: Rules = (
    (r"^patch_embed(\d)", _stage("encoder.patch_embeddings.{}")),
    (r"^block(\d)", _stage("encoder.block.{}")),
    (r"^norm(\d)", _stage("encoder.layer_norm.{}")),
    (r"\.norm(\d)", r".layer_norm_\1"),
    (r"\.norm\.", ".layer_norm."),
    (r"attn\.proj", "attention.output.dense"),
    (r"attn\.q\.", "attn.query."),
    (r"attn\.kv", "attn.{key,value}"),
    (r"attn\.", "attention.self."),
    (r"mlp\.fc", "mlp.dense"),
)
# transformers 5 has new names in memory, and so in state dicts, but saves the older ones.
_MIT_IN_MEMORY: Rules = (
    (r"^patch_embed(\d)", _stage("stages.{}.patch_embeddings")),
    (r"^block(\d)", _stage("stages.{}.blocks")),
    (r"^norm(\d)", _stage("stages.{}.layer_norm")),
    (r"\.norm1", ".layernorm_before"),
    (r"\.norm2", ".layernorm_after"),
    (r"attn\.(sr|norm)", r"attn.sequence_reduction.\1"),
    (r"\.sr\.", ".sequence_reduction."),
    (r"\.norm\.", ".layer_norm."),
    (r"attn\.proj", "attn.o_proj"),
    (r"attn\.q\.", "attn.q_proj."),
    (r"attn\.kv", "attn.{k,v}_proj"),
    (r"attn\.", "attention."),
)
_DINOV2: Rules = (
    (r"^patch_embed\.proj", "embeddings.patch_embeddings.projection"),
    (r"^pos_embed", "embeddings.position_embeddings"),
    (r"^cls_token", "embeddings.cls_token"),
    (r"^blocks", "encoder.layer"),
    (r"^norm", "layernorm"),
    (r"ls(\d)\.gamma", r"layer_scale\1.lambda1"),
)
_DINOV2_SAVED: Rules = (
    *_DINOV2,
    (r"attn\.qkv", "attention.attention.{query,key,value}"),
    (r"attn\.proj", "attention.output.dense"),
)
_DINOV2_IN_MEMORY: Rules = (
    *_DINOV2,
    (r"attn\.qkv", "attention.{q,k,v}_proj"),
    (r"attn\.proj", "attention.o_proj"),
)


def rename(paths: Iterable[str], rules: Rules = (), prefix: str = "") -> Names:
    """Applies each substitution in turn. `{a,b}` in the result stands for two tensors."""

    def renamed(name: str) -> tuple[str, ...]:
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        if stack := re.fullmatch(r"(.*)\{(.*)\}(.*)", name):
            return tuple(prefix + stack[1] + part + stack[3] for part in stack[2].split(","))
        return (prefix + name,)

    return {path: renamed(path) for path in paths}


def transformers_names(encoder: str, paths: Iterable[str]) -> list[Names]:
    """Each way in which transformers names this encoder, alone or inside a larger model."""
    styles = {
        "mit": ("segformer.", _MIT_SAVED, _MIT_IN_MEMORY),
        "dinov2": ("dinov2.", _DINOV2_SAVED, _DINOV2_IN_MEMORY),
    }
    inside, *rule_sets = styles.get(encoder.split("_")[0], ("",))
    return [rename(paths, rules, prefix) for rules in rule_sets for prefix in (inside, "")]


def efficientnet_pytorch_names(encoder: Any, prefix: str = "") -> Names:
    """The names in smp's own EfficientNet, which comes from efficientnet-pytorch."""
    layers = {"conv_stem": "_conv_stem", "bn1": "_bn0"}
    theirs = ["_expand_conv", "_bn0", "_depthwise_conv", "_bn1", "_project_conv", "_bn2"]
    blocks = [
        (f"blocks.{stage}.{index}", block)
        for stage, members in enumerate(encoder.blocks)
        for index, block in enumerate(members)
    ]
    for number, (path, block) in enumerate(blocks):
        ours = [name for name in block.order if name != "se"]
        pairs = dict(zip(ours, theirs[-len(ours) :], strict=True))
        pairs |= {"se.conv_reduce": "_se_reduce", "se.conv_expand": "_se_expand"}
        layers |= {f"{path}.{our}": f"_blocks.{number}.{their}" for our, their in pairs.items()}
    split = (path.rpartition(".") for path in variables(encoder))
    return {f"{layer}.{leaf}": (f"{prefix}{layers[layer]}.{leaf}",) for layer, _, leaf in split}


def closest(candidates: Iterable[Names], found: Iterable[str]) -> Names:
    """The naming that accounts for the most of the names `found`."""
    found = set(found)
    return max(candidates, key=lambda names: sum(parts[0] in found for parts in names.values()))
