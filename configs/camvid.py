"""CamVid (Brostow, Fauqueur and Cipolla): 11 road classes at 480×360, as images and masks.

    jaxseg train --config camvid --data DIR

Sized for an accelerator, where it has not been measured. On a CPU, `jaxseg train --data DIR` picks
a smaller model and budget; docs/training.md has that score.
"""

from jaxseg.config import AugmentConfig, Config, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(encoder="resnet34", decoder="unet"),
        train=TrainConfig(epochs=200, crop=352, optimizer="adamw", learning_rate=1e-3),
        augment=AugmentConfig(scale=(0.6, 1.0), rotation=5.0),
    )
