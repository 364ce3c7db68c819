"""Distance to the nearest known features (Galesso et al. 2023), from a frozen extractor."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Num

from jaxseg import ops
from jaxseg.anomaly.heat import Features
from jaxseg.anomaly.logits import Score

Images = Num[Array, "batch height width bands"]

_WIDEST_WINDOW = 96
"""In patches. Attention's memory grows with the square of their number."""
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Extractor:
    """An encoder of RGB pictures, beside the segmenter and independent of it."""

    state: nnx.State
    mean: Float[ArrayLike, " 3"]
    std: Float[ArrayLike, " 3"]
    graph: nnx.GraphDef = dataclasses.field(metadata=_STATIC)
    bands: tuple[int, ...] = dataclasses.field(metadata=_STATIC)
    """The places of red, green and blue among an image's bands."""
    dtype: str = dataclasses.field(metadata=_STATIC)
    cell: float = dataclasses.field(metadata=_STATIC)
    """The image is scaled so that a patch covers about this many pixels along each side."""

    def __call__(self, images: Images) -> Features:
        """Features of unit length, on a grid that covers the images exactly."""
        encoder = nnx.merge(self.graph, self.state)
        patch, batch = encoder.strides[-1], len(images)
        (down, rows), (across, columns) = map(self._windows, images.shape[1:3])
        pixels = (images[..., list(self.bands)].astype(jnp.float32) - self.mean) / self.std
        pixels = ops.resize(pixels, (down * rows * patch, across * columns * patch))
        windows = pixels.astype(self.dtype).reshape(batch, down, rows * patch, across, -1, 3)
        windows = jax.lax.collapse(windows.transpose(1, 3, 0, 2, 4, 5), 0, 2)
        if len(windows) == 1:
            found = encoder(windows[0])[-1]
        else:
            found = jax.lax.map(lambda window: encoder(window)[-1], windows)
        found = found.reshape(down, across, batch, rows, columns, -1).transpose(2, 0, 3, 1, 4, 5)
        features = found.reshape(batch, down * rows, across * columns, -1).astype(jnp.float32)
        return features / jnp.linalg.norm(features, axis=-1, keepdims=True)

    def _windows(self, length: int) -> tuple[int, int]:
        """How many lie along a side, and the patches along each."""
        count = math.ceil(length / self.cell / _WIDEST_WINDOW)
        return count, max(round(length / self.cell / count), 1)


class Bank(NamedTuple):
    extractor: Extractor
    features: Float[ArrayLike, "parts size channels"]
    """Of known training pixels, dealt at random into parts."""
    mean: Float[ArrayLike, ""]
    std: Float[ArrayLike, ""]
    """Of the distance from these features to those of other images."""


def distance(
    features: Float[Array, "*places channels"], bank: Float[ArrayLike, "parts size channels"]
) -> Float[Array, "*places"]:
    """The mean over the bank's parts of the cosine distance to the nearest feature in each.

    Like a mean over as many nearest neighbours, it shrugs off a few mislabelled ones, but it
    needs no sorting, and the memory of only one part.
    """
    flat = features.reshape(-1, features.shape[-1])
    nearest = jax.lax.map(lambda part: (flat @ part.T).max(-1), jnp.asarray(bank))
    return 1 - nearest.mean(0).reshape(features.shape[:-1])


def knn(images: Images, bank: Bank) -> Score:
    cells = distance(bank.extractor(images), bank.features)
    return ops.resize(cells[..., None], (images.shape[1], images.shape[2]))[..., 0]
