"""The network that a run starts from, and the normalisation that goes with it."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Int

from jaxseg import models, sharding
from jaxseg.config import Config, ModelConfig, flatten, override
from jaxseg.config.model import CUSTOM, ENCODERS
from jaxseg.data import Schema
from jaxseg.errors import UserError
from jaxseg.runs import Run
from jaxseg.runs.checkpoints import Arrays

logger = logging.getLogger(__name__)


def choose_model(config: Config, own: nnx.Module | None) -> ModelConfig:
    if own is not None:
        return ModelConfig(encoder=CUSTOM, decoder=CUSTOM)
    if config.train.init_from:
        return _inherited_model(config, Run.open(config.train.init_from))
    model = config.model
    named = model.weights.removeprefix("timm/").split(".")[0]
    if model.encoder == "auto" and named in ENCODERS:
        model = dataclasses.replace(model, encoder=named)
    model = models.resolve(model)
    weights = models.pretrained(model.encoder, model.weights)
    model.weights = weights.source if weights else "none"
    return model


def left_to_base(config: Config) -> list[str]:
    """The model's settings that a fine-tuned run takes from the run that it starts from."""
    defaults = flatten(Config())
    return [
        name
        for name, value in flatten(config).items()
        if name.startswith("model.") and (value == defaults[name] or name == "model.weights")
    ]


def _inherited_model(config: Config, base: Run) -> ModelConfig:
    theirs, inherited = flatten(base.config), left_to_base(config)
    for name, value in flatten(config).items():
        is_chosen = name.startswith("model.") and name not in inherited
        if is_chosen and name != "model.single_logit" and value != theirs[name]:
            raise UserError(
                f"{name} is {value}, but train.init_from={base.path} has {theirs[name]}. "
                "Fine-tuning keeps a run's network, so leave that setting out."
            )
    return override(config, {name: theirs[name] for name in inherited}).model


def with_normalisation(schema: Schema, config: Config) -> Schema:
    """Loaded weights expect the statistics that they were trained with."""
    if config.train.init_from:
        base = Run.open(config.train.init_from)
        if (base.schema.bands, base.schema.dtype) != (schema.bands, schema.dtype):
            raise UserError(
                f"train.init_from: {base.path} takes {base.schema.dtype} bands "
                f"{base.schema.bands}, but the data has {schema.dtype} bands {schema.bands}."
            )
        return dataclasses.replace(schema, mean=base.schema.mean, std=base.schema.std)
    weights = models.pretrained(config.model.encoder, config.model.weights)
    if weights is None or (schema.dtype, schema.bands) != ("uint8", ("red", "green", "blue")):
        return schema
    mean, std = (tuple(255 * value for value in it) for it in (weights.mean, weights.std))
    return dataclasses.replace(schema, mean=mean, std=std)


def starting_model(
    run: Run, own: nnx.Module | None, class_pixels: Int[np.ndarray, " classes"], *, abstract: bool
) -> nnx.Module:
    """In training mode. An abstract one is enough when a checkpoint will supply the values."""
    train, schema = run.config.train, run.schema
    if own is not None:
        model = nnx.clone(own)
        _check_fit(model, schema, train.crop or 0)
    else:
        config = run.config.model
        model = models.from_config(
            dataclasses.replace(config, weights="none") if train.init_from else config,
            len(schema.classes),
            schema.bands,
            seed=run.config.seed,
            dtype=sharding.compute_type(train.precision),
            remat=train.remat,
            abstract=abstract,
        )
        if not abstract:
            _start_at_the_class_shares(model, class_pixels)
    if train.init_from and not abstract:
        base = Run.open(train.init_from)
        arrays = base.checkpoints.read(base.checkpoints.best().step, "model")
        arrays |= _head(models.to_arrays(model), schema, arrays, base.schema)
        models.load_arrays(model, arrays, f"train.init_from={base.path}")
    model.train()
    if train.freeze_batch_norm:
        (model if train.init_from else getattr(model, "encoder", model)).eval()
    return model


def _start_at_the_class_shares(model: Any, class_pixels: Int[np.ndarray, " classes"]) -> None:
    """Sets the head's bias so that the first guess is the square root of each class's share.

    Otherwise the first steps turn every feature against the rare classes, which is slow to undo.
    """
    bias, logits = model.segmentation_head[0].bias, np.log1p(class_pixels, dtype=np.float32) / 2
    bias.set_value(
        jax.device_put(np.diff(logits) if bias.size < len(logits) else logits - logits.mean())
    )


def _check_fit(own: nnx.Module, schema: Schema, crop: int) -> None:
    images = jax.ShapeDtypeStruct((1, crop, crop, len(schema.bands)), np.float32)
    graph, state = nnx.split(own)
    logits = jax.eval_shape(lambda it, x: nnx.merge(graph, it, copy=True)(x), state, images)
    classes = len(schema.classes)
    if logits.shape not in [(1, crop, crop, n) for n in (classes, 1 if classes == 2 else classes)]:
        raise UserError(
            f"Your model maps images {images.shape} to {logits.shape}, but the data needs a logit "
            f"at each pixel for each of its {classes} classes."
        )


def _head(fresh: Arrays, schema: Schema, trained: Arrays, old: Schema) -> Arrays:
    """A head for the new classes, in which those that the old run knew keep their weights."""
    head = {k: np.array(v) for k, v in fresh.items() if k.startswith("segmentation_head.")}
    fits = all(name in trained and trained[name].shape == it.shape for name, it in head.items())
    if fits and schema.classes == old.classes:
        return {}
    shared = [name for name in schema.classes if name in old.classes]
    new_ids, old_ids = ([it.classes.index(name) for name in shared] for it in (schema, old))
    for name, values in head.items():
        known = trained.get(name, np.empty(0))
        has_class_axis = values.shape[-1] > 1 and known.shape[-1] > 1
        if has_class_axis and known.shape[:-1] == values.shape[:-1]:
            values[..., new_ids] = known[..., old_ids]
    logger.info(
        "Fine-tuning: %d of %d classes are known by name.", len(shared), len(schema.classes)
    )
    return head
