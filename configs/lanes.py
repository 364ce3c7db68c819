"""White lines on grass (IGVC), by the published lane net, from TFRecords or labelme files.

    jaxseg train --config lanes --data PATH

Frames are scaled to 192 pixels wide and padded square. Published for this recipe: 98.80% accuracy,
counting the padding. No full training run has been measured with jaxseg. Sized for an accelerator;
`lanes_small` is for a robot's CPU.
"""

from jaxseg.config import AugmentConfig, Config, DataConfig, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(resize=192),
        model=ModelConfig(encoder="lanenet", decoder="lanenet", single_logit=True),
        train=TrainConfig(
            epochs=25,
            least_batch_size=8,
            crop=192,
            loss=("binary_cross_entropy",),
            class_weights="equal",
            learning_rate=1e-3,
            schedule="step",
            decay_epochs=2.0,
            decay_factor=0.8,
            warmup=0.0,
        ),
        augment=AugmentConfig(scale=(1.0, 1.0), horizontal_flip=False, colour=(0.0, 0.0, 0.0, 0.0)),
    )
