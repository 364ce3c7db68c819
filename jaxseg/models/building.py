"""From names or a config to a network with values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from jaxseg.config import model as names
from jaxseg.config.model import CUSTOM, ModelConfig, check_names
from jaxseg.errors import UserError, unknown
from jaxseg.models.catalogue import DECODERS, ENCODERS
from jaxseg.models.encoders.base import Encoder
from jaxseg.models.encoders.dinov2 import Dinov2, Pyramid
from jaxseg.models.initial import initialise, leave_abstract
from jaxseg.models.layers import Block
from jaxseg.models.segmenter import Segmenter
from jaxseg.models.weights import load_pretrained, pretrained

Bands = int | Sequence[str]
Custom = nnx.Module | Callable[..., nnx.Module]


def build(
    encoder: str | Custom,
    decoder: str | Custom,
    num_classes: int,
    *,
    bands: Bands = 3,
    weights: str | None = "auto",
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
    remat: bool = False,
    abstract: bool = False,
    **options: Any,
) -> Segmenter:
    """A segmentation network as a plain Flax NNX module, in training mode.

    Args:
        encoder: A name, your own module, or a function from the number of bands to one.
        decoder: A name, your own module, or a function from the encoder to one.
        num_classes: The number of logits.
        bands: A count, or names, so that "red", "green" and "blue" get their pretrained filters.
        weights: "auto", a hub name, a file, or "none".
        seed: Decides the weights that are not pretrained.
        dtype: The type to compute in. Parameters stay float32.
        remat: Recompute each block's activations in the backward pass, to save memory.
        abstract: Give variables shapes but no values, and download nothing.
        **options: Further fields of `ModelConfig`, such as `decoder_channels`.
    """
    encoder_name, decoder_name = (n if isinstance(n, str) else CUSTOM for n in (encoder, decoder))
    config = resolve(ModelConfig(encoder=encoder_name, decoder=decoder_name, **options))
    if CUSTOM in (encoder, decoder):
        raise UserError(
            "This network has a module of your own: pass it, as in load(run, model=...)."
        )
    if num_classes < 1:
        raise UserError(f"num_classes is {num_classes}; a network needs at least 1.")
    start = None if abstract else pretrained(config.encoder, weights)
    if isinstance(encoder, str):
        front = _encoder(config, bands, start.source if start else None)
        front = Pyramid(front, config.output_stride or 32) if isinstance(front, Dinov2) else front
    else:
        front = _own(encoder, len(_band_names(bands)), "encoder", ("channels", "strides"))
    if isinstance(decoder, str):
        back = DECODERS[decoder](front, config)
    else:
        back = _own(decoder, front, "decoder", ("channels",))
    model = Segmenter(front, back, num_classes, dtype)
    for _, block in nnx.iter_graph(model) if remat else ():
        if isinstance(block, Block):
            block.remat = True
    leave_abstract(model) if abstract else initialise(model, seed)
    return model


def from_config(
    config: ModelConfig,
    num_classes: int,
    bands: Bands = 3,
    *,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
    remat: bool = False,
    abstract: bool = False,
) -> Segmenter:
    """The network of a run with `num_classes` classes."""
    fields = dataclasses.asdict(config)
    if fields.pop("single_logit"):
        if num_classes != 2:
            raise UserError(f"model.single_logit needs two classes; the data has {num_classes}.")
        num_classes = 1
    options: dict[str, Any] = {"seed": seed, "dtype": dtype, "remat": remat, "abstract": abstract}
    return build(num_classes=num_classes, bands=bands, **options, **fields)


def build_encoder(
    name: str,
    *,
    bands: Bands = 3,
    weights: str | None = "auto",
    seed: int = 0,
    abstract: bool = False,
    **options: Any,
) -> Encoder:
    """An encoder alone, in evaluation mode. It computes in the dtype of its images."""
    if name not in ENCODERS:
        raise unknown("encoder", name, ENCODERS)
    decoder = "lanenet" if name == "lanenet" else CUSTOM
    config = resolve(ModelConfig(encoder=name, decoder=decoder, **options))
    start = None if abstract else pretrained(name, weights)
    encoder = _encoder(config, bands, start.source if start else None)
    leave_abstract(encoder) if abstract else initialise(encoder, seed)
    encoder.eval()
    return encoder


def resolve(config: ModelConfig) -> ModelConfig:
    """A checked copy in which the encoder, its convention and its output stride are spelt out."""
    if config.encoder == "auto":
        small = jax.default_backend() == "cpu"
        config = dataclasses.replace(config, encoder="resnet18" if small else "resnet34")
    check_names(config)
    convention = config.convention
    if convention == "auto" and config.encoder != CUSTOM:
        convention = names.ENCODERS[config.encoder][0]
    stride = {"deeplabv3": 8, "deeplabv3plus": 16}.get(config.decoder)
    return dataclasses.replace(
        config, convention=convention, output_stride=config.output_stride or stride
    )


def _band_names(bands: Bands) -> Sequence[str]:
    named = [""] * bands if isinstance(bands, int) else bands
    if not named or isinstance(named, str):
        raise UserError(f"bands must be a positive number or a list of names, not {bands!r}.")
    return named


def _encoder(config: ModelConfig, bands: Bands, source: str | None) -> Encoder:
    named = _band_names(bands)
    encoder = ENCODERS[config.encoder].make(len(named), config)
    if source:
        load_pretrained(encoder, config.encoder, source, named)
    return encoder


def _own(given: Custom, argument: Any, role: str, attributes: Sequence[str]) -> Any:
    module = given if isinstance(given, nnx.Module) else given(argument)
    if not isinstance(module, nnx.Module) or not all(hasattr(module, a) for a in attributes):
        raise UserError(f"Your {role} must be an nnx.Module with .{' and .'.join(attributes)}.")
    return module
