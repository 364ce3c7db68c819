"""Typed settings. Nothing here imports JAX, so a mistyped option is answered at once."""

from dataclasses import dataclass, field

from jaxseg.config.data import DataConfig
from jaxseg.config.fields import flatten, override
from jaxseg.config.limits import bounded
from jaxseg.config.loading import load_config
from jaxseg.config.model import ModelConfig
from jaxseg.config.training import AugmentConfig, TrainConfig

__all__ = [
    "AugmentConfig",
    "Config",
    "DataConfig",
    "ModelConfig",
    "TrainConfig",
    "flatten",
    "load_config",
    "override",
]


@dataclass(kw_only=True, slots=True)
class Config:
    seed: int = bounded(0, 0, 2**32 - 1)
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
