"""What exists, and how large it is."""

import dataclasses
from typing import Any

from clu import parameter_overview
from flax import nnx

from jaxseg.models.arrays import variables
from jaxseg.models.building import build, build_encoder
from jaxseg.models.catalogue import DECODERS, ENCODERS


def count_parameters(module: nnx.Module) -> int:
    """The number of trainable values. The module may be abstract."""
    trainable = {k: v.get_value() for k, v in variables(module).items() if isinstance(v, nnx.Param)}
    return int(parameter_overview.count_parameters(trainable))


def list_models() -> dict[str, dict[str, Any]]:
    """Each encoder with its default weights, and each decoder. Nothing is downloaded."""
    encoders = {
        name: {
            "parameters": count_parameters(build_encoder(name, abstract=True)),
            "weights": entry.weights and dataclasses.asdict(entry.weights),
        }
        for name, entry in ENCODERS.items()
    }
    decoders = {}
    for name in DECODERS:
        encoder = "lanenet" if name == "lanenet" else "resnet34"
        model = build(encoder, name, 2, abstract=True)
        own = count_parameters(model) - count_parameters(model.encoder)
        decoders[name] = {"parameters": own, "on": encoder}
    return {"encoders": encoders, "decoders": decoders}
