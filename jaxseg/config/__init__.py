"""Typed settings. Nothing here imports JAX, so a mistyped option is answered at once."""

from jaxseg.config.data import DataConfig
from jaxseg.config.fields import flatten, override
from jaxseg.config.loading import load_config
from jaxseg.config.model import ModelConfig
from jaxseg.config.training import AugmentConfig, EvaluateConfig, TrainConfig
from jaxseg.config.whole import Config

__all__ = [
    "AugmentConfig",
    "Config",
    "DataConfig",
    "EvaluateConfig",
    "ModelConfig",
    "TrainConfig",
    "flatten",
    "load_config",
    "override",
]
