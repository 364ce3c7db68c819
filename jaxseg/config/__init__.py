"""Typed settings. Nothing here imports JAX, so a mistyped option is answered at once."""

from dataclasses import dataclass, field

from jaxseg.config.data import DataConfig
from jaxseg.config.model import ModelConfig

__all__ = ["Config", "DataConfig", "ModelConfig"]


@dataclass(kw_only=True, slots=True)
class Config:
    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
