"""What encoders have in common."""

from flax import nnx

from jaxseg.config.model import ModelConfig
from jaxseg.models.layers import Key, Maps


class Encoder(nnx.Module):
    """Turns images into feature maps, finest first."""

    channels: tuple[int, ...]
    strides: tuple[int, ...]
    size_multiple = 1
    """The layers fail on sides that are no multiple of this, or shorter than `min_size`."""
    min_size = 1
    first_conv: str
    """The path of the layer that reads the bands."""

    def __call__(self, images: Maps, key: Key = None) -> list[Maps]:
        raise NotImplementedError


class Downsampling:
    """Tracks the stride through a network, and trades stride for dilation past DeepLab's limit."""

    def __init__(self, config: ModelConfig, stride: int) -> None:
        self.total, self.dilation = stride, 1
        self._limit = config.output_stride or 32
        self._at_once = config.convention in ("smp", "smp_timm")

    def step(self, stride: int) -> tuple[int, int]:
        """The stride and dilation for a layer that would have `stride`.

        smp gives that very layer the new dilation; timm and torchvision, only those after it.
        """
        if self.total * stride <= self._limit:
            self.total *= stride
            return stride, self.dilation
        before, self.dilation = self.dilation, self.dilation * stride
        return 1, self.dilation if self._at_once else before
