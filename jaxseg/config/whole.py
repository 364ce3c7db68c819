"""All the settings of one run."""

from dataclasses import dataclass, field

from jaxseg.config.data import DataConfig
from jaxseg.config.limits import bounded
from jaxseg.config.model import ModelConfig
from jaxseg.config.training import AugmentConfig, EvaluateConfig, TrainConfig


@dataclass(kw_only=True, slots=True)
class Config:
    seed: int = bounded(0, 0, 2**32 - 1)
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
