"""From a PyTorch model to an ordinary run."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxseg import models
from jaxseg.config import Config, ModelConfig, override
from jaxseg.data import Schema
from jaxseg.data.pixels import band_name
from jaxseg.errors import UserError
from jaxseg.interop import recognising, smp_config
from jaxseg.interop.manifest import read_manifest
from jaxseg.interop.names import known_names
from jaxseg.models.arrays import Arrays
from jaxseg.models.catalogue import IMAGENET_MEAN, IMAGENET_STD
from jaxseg.models.renaming import closest
from jaxseg.models.torch_weights import load_torch, read_tensors
from jaxseg.models.weights import RGB, read_description
from jaxseg.runs import Run

logger = logging.getLogger(__name__)

_SIDE_HEADS = ("aux_classifier.", "classification_head.")
# Layers of smp's EfficientNets that only their classifier would run.
_NEVER_RUN = re.compile(r"encoder\.(_conv_head|_bn1|conv_head|bn2|_fc|fc|classifier)\.")
_SEGFORMER = {
    "num_attention_heads": [1, 2, 5, 8],
    "strides": [4, 2, 2, 2],
    "hidden_act": "gelu",
}


def import_run(
    path: epath.PathLike,
    workdir: epath.PathLike,
    *,
    classes: Sequence[str] = (),
    bands: Sequence[str] = (),
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    dtype: str | None = None,
    prefix: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Stores an smp, torchvision DeepLabV3 or transformers SegFormer model as a run.

    Args:
        path: A saved folder, a state dict or a trainer's checkpoint. Reading it runs no code.
        workdir: The new run folder.
        classes: Class names in id order; two for a model with one output.
        bands: The names of the input bands, in the model's order.
        mean: What training subtracted from each band, in stored pixel values.
        std: What it then divided by.
        dtype: The type of the stored pixels.
        prefix: Which network to take, from a checkpoint of several.
        overrides: Settings by dotted name that the file cannot show, as "model.output_stride".
    """
    source = str(path)
    tensors = _network_tensors(read_tensors(epath.Path(path)), prefix, source)
    manifest, overrides = read_manifest(source), dict(overrides or {})
    description = read_description(source, "config.json")
    fields = manifest.get("model") or _model_fields(description, tensors, source)
    outputs = recognising.count_outputs(tensors)
    fields |= {"weights": "none", "single_logit": outputs == 1}
    config = override(Config(), {f"model.{k}": value for k, value in fields.items()} | overrides)
    config.model = models.resolve(config.model)
    model, band_count = _load(config.model, tensors, outputs, source)
    if not manifest and "_model_class" not in description:
        _say_what_tensors_cannot_show(config.model)
    known = manifest.get("data") or _from_transformers(description, source, band_count)
    bands = [band_name(name) for name in bands]
    given = {"classes": classes or config.data.classes, "bands": bands, "mean": mean, "std": std}
    known |= {name: tuple(value) for name, value in given.items() if len(value)}
    known |= {"dtype": dtype} if dtype else {}
    if "data.resize" in overrides:
        known["resize"] = config.data.resize if isinstance(config.data.resize, int) else None
    schema = _schema(known, max(outputs, 2), band_count)
    return Run.open(Run.from_model(workdir, config, schema, model))


def _network_tensors(tensors: Arrays, prefix: str | None, source: str) -> Arrays:
    if prefix is None:
        prefix = recognising.find_prefix(tensors, source)
    inside = {
        k.removeprefix(prefix).lstrip("."): v for k, v in tensors.items() if k.startswith(prefix)
    }
    if not inside:
        raise UserError(f"{source} has no tensor whose name starts with {prefix!r}.")
    side_heads = [name for name in inside if name.startswith(_SIDE_HEADS)]
    if left := [name for name in tensors if not name.startswith(prefix)] + side_heads:
        groups = dict.fromkeys(".".join(name.split(".")[:2]) for name in left)
        logger.info("Left out, as no part of the segmentation network: %s.", ", ".join(groups))
    return {k: v for k, v in inside.items() if k not in side_heads and not _NEVER_RUN.match(k)}


def _model_fields(description: dict[str, Any], tensors: Arrays, source: str) -> dict[str, Any]:
    if "_model_class" in description:
        return smp_config.from_arguments(description, source)
    for name, usual in _SEGFORMER.items() if description.get("model_type") == "segformer" else ():
        if description.get(name, usual) != usual:
            raise UserError(f"{source} sets {name}={description[name]}; MiT has {usual}.")
    return recognising.recognise(tensors, source)


def _load(
    config: ModelConfig, tensors: Arrays, outputs: int, source: str
) -> tuple[models.Segmenter, int]:
    """The network with its weights, and the number of bands that it reads."""
    model = models.from_config(config, max(outputs, 2), abstract=True)
    names = closest(known_names(model, config), tensors)
    first = tensors.get(names[f"encoder.{model.encoder.first_conv}.weight"][0])
    bands = first.shape[1] if first is not None and first.ndim == 4 else 3
    if bands != 3:
        model = models.from_config(config, max(outputs, 2), bands, abstract=True)
    load_torch(model, tensors, names, f"{source}, as {config.decoder} on {config.encoder},")
    return model, bands


def _say_what_tensors_cannot_show(config: ModelConfig) -> None:
    fields = {"unet": ["interpolation"], "fpn": ["interpolation"]}.get(config.decoder, [])
    fields += ["output_stride", "atrous_rates"] if config.output_stride else []
    fields += ["swin_size"] if config.encoder == "swin_tiny" else []
    fields += ["convention"] if config.encoder.startswith("efficientnet") else []
    if fields:
        logger.info(
            "A state dict does not show these, so check them (--config.model.NAME=VALUE): %s.",
            ", ".join(f"{name}={getattr(config, name)}" for name in fields),
        )


def _from_transformers(description: dict[str, Any], source: str, bands: int) -> dict[str, Any]:
    """The class names and normalisation that a transformers folder records."""
    known: dict[str, Any] = {}
    labels = sorted(description.get("id2label", {}).items(), key=lambda item: int(item[0]))
    names = [name.strip() for _, name in labels]
    if len(names) > 1 and names[0] != "LABEL_0":
        known["classes"] = [f"{n} {i}" if names.count(n) > 1 else n for i, n in enumerate(names)]
    if processor := read_description(source, "preprocessor_config.json"):
        factor = processor.get("rescale_factor", 1 / 255)
        scale = 1 / factor if processor.get("do_rescale", True) else 1
        for name, usual, neutral in (("mean", IMAGENET_MEAN, 0), ("std", IMAGENET_STD, 1)):
            values = processor.get(f"image_{name}", usual)
            values = values if processor.get("do_normalize", True) else neutral
            known[name] = (np.resize(values, bands) * scale).tolist()
    return known


def _schema(known: dict[str, Any], classes: int, bands: int) -> Schema:
    """Fills in what neither the file nor the user said, and checks the rest."""
    numbered = tuple(f"band{number}" for number in range(1, bands + 1))
    dtype = known.get("dtype", "uint8" if bands in (1, 3) else "uint16")
    is_photo = (bands, dtype) == (3, "uint8")
    schema = Schema(
        classes=tuple(f"class_{number}" for number in range(classes)),
        bands={1: ("grey",), 3: RGB}.get(bands, numbered),
        dtype=dtype,
        mean=tuple(255 * value for value in IMAGENET_MEAN) if is_photo else (0.0,) * bands,
        std=tuple(255 * value for value in IMAGENET_STD) if is_photo else (1.0,) * bands,
    )
    schema = dataclasses.replace(schema, **known)
    for name, count in (("classes", classes), ("bands", bands), ("mean", bands), ("std", bands)):
        values = getattr(schema, name)
        if len(values) != count:
            raise UserError(f"--{name} has {len(values)} entries, but the model needs {count}.")
        if name in ("classes", "bands") and len(set(values)) != count:
            raise UserError(f"--{name} repeats a name.")
    if ("mean" in known) != ("std" in known):
        raise UserError("Give --mean and --std together.")
    if not np.isfinite([*schema.mean, *schema.std]).all() or min(schema.std) <= 0:
        raise UserError("--mean must be finite and --std positive.")
    if schema.dtype == "uint8" and max(schema.std) < 1:
        raise UserError("--mean and --std are in stored pixel values: multiply yours by 255.")
    if "mean" not in known:
        logger.warning(
            "%s If training normalised otherwise, import with --mean and --std.",
            "Assuming ImageNet normalisation of 8-bit RGB."
            if is_photo
            else f"With no normalisation known, the {dtype} pixels enter the model as stored.",
        )
    return schema
