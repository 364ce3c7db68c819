"""Encoder, decoder and head as one network."""

import inspect
import math
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxseg import ops
from jaxseg.errors import UserError
from jaxseg.models.decoders.base import Decoder, size_of
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.initial import xavier_uniform
from jaxseg.models.layers import Chain, Conv, Key, Maps, split

Images = Float[Array, "batch height width bands"]
Logits = Float[Array, "batch height width classes"]


class Segmenter(nnx.Module):
    """Maps normalised images of any size to float32 logits of the same size.

    `train()` and `eval()` switch batch norm. Dropout and stochastic depth need a key.
    """

    def __init__(
        self, encoder: Any, decoder: Any, num_classes: int, dtype: DTypeLike = jnp.float32
    ) -> None:
        self.encoder, self.decoder = encoder, decoder
        kernel = _setting(decoder, Decoder, "head_kernel")
        head = Conv(decoder.channels, num_classes, kernel, bias=True, init=xavier_uniform)
        self.segmentation_head = Chain(head)
        self.num_classes, self.dtype = num_classes, jnp.dtype(dtype)

    @property
    def size_multiple(self) -> int:
        """Sides that are a multiple of this halve exactly at every level."""
        return math.lcm(max(self.encoder.strides), _setting(self.encoder, Encoder, "size_multiple"))

    @property
    def padding(self) -> tuple[int, int]:
        """Each side is padded with zeros at its end, to this multiple and at least this length."""
        multiple = self.size_multiple
        if _setting(self.decoder, Decoder, "any_size") and isinstance(self.encoder, Encoder):
            multiple = self.encoder.size_multiple
        return multiple, max(_setting(self.encoder, Encoder, "min_size"), 4)

    def __call__(self, images: Images, key: Key = None) -> Logits:
        return self.logits_and_features(images, key)[0]

    def logits_and_features(self, images: Images, key: Key = None) -> tuple[Logits, list[Maps]]:
        """The logits, and the part of each encoder map that covers the images."""
        if images.ndim != 4:
            raise UserError(f"Images must be (batch, height, width, bands), not {images.shape}.")
        height, width = size_of(images)
        x, keys = self._pad(jnp.asarray(images, self.dtype)), split(key)
        features = call_with(self.encoder, x, key=next(keys))
        decoded = call_with(self.decoder, features, size=size_of(x), key=next(keys))
        logits = self.segmentation_head(decoded).astype(jnp.float32)
        align_corners = _setting(self.decoder, Decoder, "align_corners")
        logits = ops.resize(logits, size_of(x), align_corners=align_corners)
        return logits[:, :height, :width], [
            feature[:, : math.ceil(height / stride), : math.ceil(width / stride)]
            for feature, stride in zip(features, self.encoder.strides, strict=True)
        ]

    def _pad(self, images: Images) -> Images:
        multiple, least = self.padding
        rows, columns = (
            math.ceil(max(n, least) / multiple) * multiple - n for n in size_of(images)
        )
        if not rows and not columns:
            return images
        return jnp.pad(images, ((0, 0), (0, rows), (0, columns), (0, 0)))


def _setting(module: nnx.Module, base: type, name: str) -> Any:
    """A user's module need not derive from `base`, nor state what it leaves at the default."""
    return getattr(module, name, getattr(base, name))


def call_with(module: Any, inputs: Any, **optional: Any) -> Any:
    """Passes only those optional arguments that the module takes."""
    taken = inspect.signature(module.__call__).parameters
    return module(inputs, **{name: value for name, value in optional.items() if name in taken})
