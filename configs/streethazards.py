"""StreetHazards (Hendrycks et al.): 13 road classes, and unknown objects in the test split.

    jaxseg train --config streethazards             # downloads about 10 GB
    jaxseg train --config streethazards --data DIR  # DIR holds train/ and test/

DeepLabV3+ on ResNet-50 with multi-scale crops. Published for this recipe: 51.8 mIoU, and with max
logit 91.4 AUROC, 8.5 AUPR and 27.3 FPR95. No figure on the full set has been measured with jaxseg.
"""

from jaxseg.config import AugmentConfig, Config, DataConfig, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(path="tfds:streethazards", resize="none"),
        model=ModelConfig(encoder="resnet50", decoder="deeplabv3plus"),
        train=TrainConfig(
            epochs=20,
            least_batch_size=3,
            crop=512,
            loss=("cross_entropy",),
            class_weights="equal",
            learning_rate=1e-4,
            encoder_rate=1.0,
            warmup=0.0,
        ),
        augment=AugmentConfig(scale=(0.5, 2.0), vertical_flip=False, colour=(0.0, 0.0, 0.0, 0.0)),
    )
