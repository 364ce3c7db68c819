"""Cloud Cover (DrivenData): cloud masks for Sentinel-2 chips of four bands, by three UNets.

    jaxseg clean --config clouds --data DIR --out cleaned
    jaxseg train --config clouds --data cleaned/data
    jaxseg predict runs/clouds --input DIR/test_features --out submission --tta flips \\
        --no-data-as 0 --no-overlays

The competition's winner had a cloud IoU of 0.8974. No figure on the full set has been measured with
jaxseg. Sized for an accelerator.
"""

from jaxseg.config import (
    AugmentConfig,
    Config,
    DataConfig,
    EvaluateConfig,
    ModelConfig,
    TrainConfig,
)

ENCODERS = ("resnet34", "efficientnet_b1", "resnext50_32x4d")


def get_config() -> dict[str, Config]:
    return {
        encoder: Config(
            data=DataConfig(resize="none"),
            model=ModelConfig(encoder=encoder, decoder="unet"),
            train=TrainConfig(
                epochs=31,
                least_batch_size=16,
                crop=512,
                loss=("cross_entropy",),
                class_weights="equal",
                learning_rate=8.3e-5,
                encoder_rate=1.0,
                warmup=0.0,
            ),
            augment=AugmentConfig(
                scale=(1.0, 1.0), vertical_flip=True, colour=(0.0, 0.0, 0.0, 0.0)
            ),
            evaluate=EvaluateConfig(tta="flips"),
        )
        for encoder in ENCODERS
    }
