"""A first run that downloads nothing.

    jaxseg train --config quickstart

It draws small synthetic street scenes into the run folder and trains a UNet on them from scratch.
Only the test scenes hold unknown objects, which the report's anomaly maps should light up.
Generated shapes, pasted into the training crops, teach the network to be wary of the unknown.
"""

from jaxseg.config import AugmentConfig, Config, DataConfig, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(path="synthetic", anomaly_classes=("anomaly",)),
        model=ModelConfig(encoder="resnet18", weights="none"),
        train=TrainConfig(steps=300, least_batch_size=8, crop=64, outlier_weight=0.15),
        augment=AugmentConfig(scale=(0.8, 1.25), outliers="shapes"),
    )
