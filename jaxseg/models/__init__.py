"""Segmentation networks in Flax NNX, and their pretrained weights."""

from jaxseg.models.arrays import drop_arrays, load_arrays, to_arrays
from jaxseg.models.building import build, build_encoder, from_config, resolve
from jaxseg.models.catalogue import Weights
from jaxseg.models.decoders.base import Decoder
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.folding import fold_batch_norm
from jaxseg.models.segmenter import Segmenter
from jaxseg.models.weights import pretrained

__all__ = [
    "Decoder",
    "Encoder",
    "Segmenter",
    "Weights",
    "build",
    "build_encoder",
    "drop_arrays",
    "fold_batch_norm",
    "from_config",
    "load_arrays",
    "pretrained",
    "resolve",
    "to_arrays",
]
