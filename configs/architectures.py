"""The StreetHazards recipe's comparison of networks.

    jaxseg sweep --config architectures [--data DIR]

Published: ResNet-101 was no better than ResNet-50's 51.8 mIoU, and SegFormer-B5 reached 54.1.
The SegFormer starts from NVIDIA's weights, which are licensed for NON-COMMERCIAL use only.
"""

from jaxseg.config import Config, load_config, override


def get_config() -> dict[str, Config]:
    base = load_config("streethazards")
    return {
        "deeplabv3plus_resnet50": base,
        "deeplabv3plus_resnet101": override(base, {"model.encoder": "resnet101"}),
        "segformer_b5": load_config("segformer_b5"),
    }
