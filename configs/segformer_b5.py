"""SegFormer-B5 on StreetHazards. Published: 54.1 mIoU. Not measured with jaxseg.

    jaxseg train --config segformer_b5 [--data DIR]

It starts from NVIDIA's MiT-B5 weights, which are licensed for NON-COMMERCIAL use only.
`--config.model.weights=none` starts from random weights.
"""

from jaxseg.config import Config, ModelConfig, load_config


def get_config() -> Config:
    config = load_config("streethazards")
    config.model = ModelConfig(encoder="mit_b5", decoder="segformer", weights="nvidia/mit-b5")
    config.train.optimizer, config.train.schedule, config.train.warmup = "adamw", "polynomial", 0.02
    config.train.learning_rate, config.train.encoder_rate = 6e-4, 0.1
    return config
