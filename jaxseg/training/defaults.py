"""Choosing what a config leaves open, from the data and the hardware."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from jaxseg import sharding
from jaxseg.config import Config
from jaxseg.data import Schema
from jaxseg.errors import UserError

_MILD_JITTER = (0.2, 0.2, 0.2, 0.0)


def longest_side(config: Config, accelerated: bool) -> int:
    """The largest working resolution at which a crop still sees a good part of a photo."""
    return max(3 * (config.train.crop or _largest_crop(accelerated)), 640)


def is_photo(schema: Schema) -> bool:
    return schema.dtype == "uint8" and len(schema.bands) in (1, 3)


def with_budget(
    config: Config,
    schema: Schema,
    sizes: Sequence[tuple[int, int]],
    *,
    devices: int,
    accelerated: bool,
) -> Config:
    """`sizes` are the training images', at the working resolution."""
    config = copy.deepcopy(config)
    train, augment = config.train, config.augment
    train.batch_size = _batch_size(config, devices, accelerated)
    if train.crop is None:
        shorter_side = int(np.median(np.min(sizes, axis=1)))
        train.crop = min(_largest_crop(accelerated), max(shorter_side // 32 * 32, 32))
    if train.steps is None:
        # A laptop should be done in minutes; an accelerator can afford to converge.
        fewest, most = (2000, 40_000) if accelerated else (300, 1000)
        steps = math.ceil((train.epochs or 60) * len(sizes) / train.batch_size)
        train.steps = steps if train.epochs else min(max(steps, fewest), most)
    if train.validate_every is None:
        train.validate_every = max(math.ceil(train.steps / 10), 100)
    if train.checkpoint_every is None:
        train.checkpoint_every = min(train.validate_every, 1000)
    if train.weight_decay is None:
        train.weight_decay = 0.01 if train.optimizer == "adamw" else 0.0
    if train.class_weights == "auto":
        # Among many classes a short run never finds the rare ones; with two, weights fatten masks.
        train.class_weights = "balanced" if len(schema.classes) > 2 else "equal"
    if train.learning_rate is None:
        train.learning_rate = _learning_rate(train.steps, is_fine_tuning=bool(train.init_from))
    if train.encoder_rate is None:
        train.encoder_rate = _encoder_rate(config)
    if augment.vertical_flip is None:
        augment.vertical_flip = not is_photo(schema)
    if augment.colour is None:
        augment.colour = _MILD_JITTER if is_photo(schema) else (0.0, 0.0, 0.0, 0.0)
    return config


def _largest_crop(accelerated: bool) -> int:
    return 512 if accelerated else 224


def _batch_size(config: Config, devices: int, accelerated: bool) -> int:
    train = config.train
    sharding.check_height_shards(train.height_shards, devices)
    unit = devices // train.height_shards * train.accumulate
    wanted = train.batch_size or train.least_batch_size or (16 if accelerated else 8)
    size = math.ceil(wanted / unit) * unit
    if train.batch_size not in (None, size):
        raise UserError(
            f"train.batch_size={wanted} does not divide into {unit} equal parts, one for each "
            f"device and accumulation step. Use --config.train.batch_size={size}."
        )
    return size


def _learning_rate(steps: int, *, is_fine_tuning: bool) -> float:
    """A new decoder has far to go in a short run; a long one gains from less noise."""
    rate = min(max(5e-3 * math.sqrt(300 / steps), 5e-4), 5e-3)
    return float(f"{rate / (4 if is_fine_tuning else 1):.1e}")


def _encoder_rate(config: Config) -> float:
    """Pretrained features are lost at the decoder's rate; a transformer's most easily."""
    if config.model.weights == "none" and not config.train.init_from:
        return 1.0
    if config.model.encoder.startswith("dinov2"):
        return 0.01
    return 0.05 if config.model.encoder.startswith(("mit", "swin", "convnext")) else 0.5
