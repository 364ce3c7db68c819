"""What a config needs on a slice, worked out from the network's shapes alone."""

import collections
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend import core

from jaxseg import data, models
from jaxseg.config import Config
from jaxseg.config.hardware import Chip, parse_slice
from jaxseg.errors import UserError
from jaxseg.models.arrays import variables
from jaxseg.models.listing import count_parameters
from jaxseg.training import defaults

_MATRIX_USE = 0.4
_BANDWIDTH_USE = 0.7
_ACTIVATION_PASSES = 12
_COLLECTIVE_SECONDS = 20e-6
_RECOMPUTED_SHARE = 1 / 3

ASSUMPTIONS = (
    "Nothing here is measured: these are estimates from the network's shapes and published rates.",
    "FLOPs count convolutions and matrix products; the backward pass costs two forward passes.",
    "Each product's output is kept twice for the backward pass, or a third of that with remat.",
    f"A step moves each of those outputs {_ACTIVATION_PASSES} times and the whole state twice.",
    f"Matrix units reach {_MATRIX_USE:.0%} of their peak, memory and links {_BANDWIDTH_USE:.0%}.",
    "Gradients are summed in a ring over the chips' own links; GPUs on several nodes are slower.",
    f"Each batch norm and row exchange waits {_COLLECTIVE_SECONDS * 1e6:.0f} µs each way.",
    "A step takes the longer of its arithmetic and its memory traffic, plus its communication.",
)


def plan(config: Config, slice: str, *, classes: int = 20, bands: int = 3) -> dict[str, Any]:
    """Figures for one step on one device of a slice such as `v5e-256`, and their assumptions."""
    chip, devices = parse_slice(slice)
    config = settled(config, devices, classes, bands)
    train = config.train
    assert train.batch_size and train.crop
    classes = 2 if config.model.single_logit else classes
    model = models.from_config(config.model, classes, bands, dtype=jnp.bfloat16, abstract=True)
    parameters = count_parameters(model)
    image = _count_one_image(model, train.crop, bands)
    images, width = train.batch_size / devices, 4 if train.precision == "float32" else 2
    copies = 2 + (1 if train.optimizer == "sgd" else 2)  # Weights, gradients and moments.
    state = 4 * parameters * (copies + bool(train.average_decay) + (train.accumulate > 1))
    kept = 2 * width * image["outputs"] * (_RECOMPUTED_SHARE if train.remat else 1)
    activations = (kept + 3 * 4 * classes * train.crop**2) * images / train.accumulate
    flops = (4 if train.remat else 3) * image["flops"] * images
    traffic = _ACTIVATION_PASSES * width * image["outputs"] * images + 2 * state
    is_split = train.height_shards > 1
    gradients = 2 * 4 * parameters * (devices - 1) / devices * train.accumulate
    rows = 2 * width * image["edge_values"] * images * train.height_shards * is_split
    norms = sum(name.endswith("running_mean") for name in variables(model))
    waits = 2 * (norms + image["exchanges"] * is_split) * train.accumulate * (devices > 1)
    seconds = _step_seconds(chip, flops, traffic, gradients + rows, waits)
    return {
        "model": f"{config.model.decoder} on {config.model.encoder}",
        "devices": devices,
        "batch_size": train.batch_size,
        "crop": train.crop,
        "classes": classes,
        "bands": bands,
        "parameters": parameters,
        "flops": flops,
        "state_bytes": state,
        "activation_bytes": activations,
        "device_bytes": chip.memory,
        "fits": state + activations <= chip.memory,
        "communication_bytes": gradients + rows,
        "step_seconds": seconds,
        "images_per_second": train.batch_size / seconds,
        "assumptions": list(ASSUMPTIONS),
    }


def settled(config: Config, devices: int, classes: int, bands: int) -> Config:
    """`config` as training on that many accelerators would settle it, for large 8-bit images."""
    if classes < 2:
        raise UserError("A plan needs at least two classes.")
    schema = data.Schema(classes=("",) * classes, bands=("",) * bands, mean=(), std=())
    config = defaults.with_budget(config, schema, [(4096, 4096)], devices=devices, accelerated=True)
    if config.model.encoder == "auto":  # Left alone, it would suit this machine.
        config.model.encoder = "resnet34"
    return config


def _step_seconds(chip: Chip, flops: float, traffic: float, sent: float, waits: int) -> float:
    work = max(flops / chip.flops / _MATRIX_USE, traffic / chip.bandwidth / _BANDWIDTH_USE)
    return work + sent / chip.link / _BANDWIDTH_USE + waits * _COLLECTIVE_SECONDS


def _count_one_image(model: nnx.Module, crop: int, bands: int) -> collections.Counter[str]:
    graph, state = nnx.split(model)
    images = jax.ShapeDtypeStruct((1, crop, crop, bands), jnp.float32)
    program = jax.make_jaxpr(lambda state, x: nnx.merge(graph, state, copy=True)(x))(state, images)
    counts: collections.Counter[str] = collections.Counter()
    for equation in _equations(program.jaxpr):
        if equation.primitive.name not in ("conv_general_dilated", "dot_general"):
            continue
        left, right, output = (it.aval.shape for it in (*equation.invars, *equation.outvars))
        if equation.primitive.name == "dot_general":
            depth = math.prod(left[axis] for axis in equation.params["dimension_numbers"][0][0])
        else:
            depth = math.prod(right[:-1]) // math.prod(equation.params["lhs_dilation"])
            edge_rows = (right[0] - 1) * equation.params["rhs_dilation"][0]
            counts.update(edge_values=edge_rows * math.prod(left[2:]), exchanges=int(edge_rows > 0))
        counts.update(flops=2 * depth * math.prod(output), outputs=math.prod(output))
    return counts


def _equations(program: core.Jaxpr) -> Iterator[Any]:
    for equation in program.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)
