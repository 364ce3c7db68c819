"""The fold models and the teacher, where the config leaves their size and budget open."""

import math
from typing import Any

from jaxseg.config import Config, override

_CPU_CROP = 128
_FOLD_EPOCHS = 20


def suited(config: Config, accelerated: bool) -> Config:
    changes: dict[str, Any] = {"data.allow_unlabelled": True, "data.fold": None}
    if config.evaluate.tta == "none" and config.augment.horizontal_flip:
        changes["evaluate.tta"] = "hflip"
    if not accelerated:
        changes["train.crop"] = config.train.crop or _CPU_CROP
    return override(config, changes)


def with_light_model(config: Config, classes: int) -> Config:
    """Cleaning trains five times, which a CPU can afford only with a small network."""
    model, train = config.model, config.train
    if model.encoder != "auto" or model.weights not in ("auto", "none") or train.init_from:
        return config
    changes: dict[str, Any] = {"model.encoder": "mobilenetv3_small"}
    if model.decoder == "unet" and not model.decoder_channels:
        # A narrow UNet draws finer outlines, but is slow to tell many classes apart.
        decoder = ("unet", (64, 48, 32, 16, 8)) if classes == 2 else ("fpn", (64, 64))
        changes["model.decoder"], changes["model.decoder_channels"] = decoder
    return override(config, changes)


def with_steps(config: Config, images: int, *, accelerated: bool, times: int = 1) -> Config:
    """A fold model's budget, or a multiple of it."""
    train = config.train
    if train.steps or train.epochs:
        return config
    fewest, most = (500, 10_000) if accelerated else (200, 600)
    batch = train.batch_size or train.least_batch_size or (16 if accelerated else 8)
    steps = min(max(math.ceil(_FOLD_EPOCHS * images / batch), fewest), most)
    return override(config, {"train.steps": times * steps})
