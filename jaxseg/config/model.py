"""Which network to build."""

from dataclasses import dataclass


@dataclass(kw_only=True, slots=True)
class ModelConfig:
    encoder: str = "auto"
    """`jaxseg models` lists them. `auto` is resnet18 on a CPU and resnet34 on an accelerator."""
    decoder: str = "unet"
    weights: str = "auto"
    """The encoder's starting weights: `auto` for its default, a hub name, a file, or `none`."""
    single_logit: bool = False
    """Give two classes one output, the second class's logit, as binary PyTorch models do."""
