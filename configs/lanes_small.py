"""White lines on grass, by a small pretrained model for a robot's CPU.

    jaxseg train --config lanes_small --data PATH

A narrow UNet on MobileNetV3-Small, at half of a 640×360 frame's size. It trains on a laptop in
minutes; docs/recipes.md has its score, size and frame rate.
"""

from jaxseg.config import AugmentConfig, Config, DataConfig, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(resize=320),
        model=ModelConfig(encoder="mobilenetv3_small", decoder_channels=(32, 32, 24, 16, 8)),
        train=TrainConfig(
            steps=800,
            least_batch_size=8,
            crop=128,
            learning_rate=1e-2,
            encoder_rate=0.2,
        ),
        # Lines on the ground run every way, and a few frames show only some of them.
        augment=AugmentConfig(
            scale=(0.75, 1.4), vertical_flip=True, rotation=45.0, colour=(0.3, 0.3, 0.4, 0.05)
        ),
    )
