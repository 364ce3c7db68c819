"""One contract for every pair of encoder and decoder: all by shape, a covering set by value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from flax import nnx

from jaxseg import models
from jaxseg.config import model as names
from jaxseg.interop.names import smp_names
from jaxseg.interop.twin import Padded, twin
from jaxseg.models import catalogue
from jaxseg.models.torch_weights import load_torch, torch_shapes
from tests.models.reference import apply, as_if_trained, error, images, to_nchw, to_nhwc

DECODERS = [name for name in names.DECODERS if name != "lanenet"]


def test_the_names_checked_without_jax_are_those_that_exist():
    assert list(names.ENCODERS) == list(catalogue.ENCODERS)
    assert list(names.DECODERS) == list(catalogue.DECODERS)


@pytest.mark.parametrize("encoder", names.ENCODERS)
def test_every_pair_maps_any_size_and_bands_to_logits(encoder):
    sizes = [(37, 50), (1, 1), (64, 33), (9, 70), (45, 45)]
    turn = list(names.ENCODERS).index(encoder)
    for index, decoder in enumerate(["lanenet"] if encoder == "lanenet" else DECODERS):
        size, bands = sizes[(index + turn) % 5], 1 + index
        model = models.build(encoder, decoder, 7, bands=bands, dtype=jnp.bfloat16, abstract=True)
        graph, state = nnx.split(model)
        with jax.numpy_rank_promotion("raise"):
            logits, features = jax.eval_shape(
                lambda state, x, graph=graph: nnx.merge(graph, state).logits_and_features(x),
                state,
                jax.ShapeDtypeStruct((2, *size, bands), jnp.float32),
            )
        assert (logits.shape, logits.dtype) == ((2, *size, 7), jnp.float32)
        assert tuple(x.shape[-1] for x in features) == model.encoder.channels
        assert {x.dtype for x in features} == {jnp.dtype(jnp.bfloat16)}
        for x, stride in zip(features, model.encoder.strides, strict=True):
            assert abs(x.shape[1] - size[0] / stride) < 1 > abs(x.shape[2] - size[1] / stride)


def pair(encoder, decoder, bands=3, **options):
    label = "-".join(map(str, [encoder, decoder, *options.values()]))
    config = names.ModelConfig(encoder=encoder, decoder=decoder, **options)
    return pytest.param(config, bands, id=label)


@pytest.mark.parametrize(
    ("config", "bands"),
    [
        pair("resnet18", "unet", bands=4),
        pair("resnet18", "deeplabv3plus", convention="timm", output_stride=8, separable=False),
        pair("resnet18", "unet", attention=True, interpolation="bilinear"),
        pair("resnet34", "segformer", bands=1, decoder_channels=(48,)),
        pair("resnext50_32x4d", "deeplabv3plus"),
        pair("seresnet50", "fpn", merge="cat", decoder_channels=(48, 64)),
        pair("efficientnet_b0", "deeplabv3", atrous_rates=(2, 3, 5)),
        pair("efficientnet_b1", "unet", convention="smp"),
        pair("mobilenetv3_small", "unet", decoder_channels=(64, 48, 32, 16, 8)),
        pair("xception", "deeplabv3plus"),
        pair("convnext_tiny", "deeplabv3"),
        pair("swin_tiny", "unet", swin_size=512),
        pair("mit_b0", "deeplabv3plus", output_stride=8),
        pair("dinov2_small", "fpn", bands=2),
        pair("lanenet", "lanenet"),
        pair("resnet50", "deeplabv3plus"),
        pair("resnet101", "fpn"),
        pair("efficientnet_b0", "deeplabv3plus", convention="smp"),
        pair("efficientnet_b0", "deeplabv3plus", convention="smp_timm"),
        pair("efficientnet_b0", "unet", convention="timm_tf"),
        pair("efficientnet_b1", "fpn"),
        pair("efficientnet_b2", "segformer"),
        pair("efficientnet_b3", "unet"),
        pair("efficientnet_b4", "deeplabv3plus"),
        pair("efficientnet_b4", "unet", convention="smp"),
        pair("mobilenetv3_large", "deeplabv3plus"),
        pair("xception", "unet", convention="timm"),
        pair("convnext_tiny", "unet"),
        pair("swin_tiny", "deeplabv3"),
        pair("mit_b1", "unet"),
        pair("mit_b2", "fpn"),
        pair("mit_b3", "deeplabv3"),
        pair("mit_b4", "deeplabv3plus"),
        pair("mit_b5", "segformer"),
        pair("dinov2_small", "deeplabv3plus"),
    ],
)
def test_logits_match_pytorch_at_an_odd_size(config, bands):
    config = models.resolve(config)
    original = as_if_trained(twin(config, 3, bands), bands)
    model = models.from_config(config, 3, bands, abstract=True)
    theirs = smp_names(model, config)
    state = original.state_dict()
    load_torch(model, {k: state[k].numpy() for k in torch_shapes(model, theirs)}, theirs, "smp")
    model.eval()
    x = images(71, 45, bands)
    # smp's UNet takes the odd size as it is; its other models insist on padding.
    takes_any_size = isinstance(original, smp.Unet) and config.encoder != "swin_tiny"
    with torch.no_grad():
        reference = original if takes_any_size else Padded(original, *model.padding)
        expected = to_nhwc(reference(to_nchw(x)))
        other = to_nhwc(reference(to_nchw(np.flip(x, 1).copy())))
    assert error(other, expected) > 1e-2, "the logits must depend on the image"
    assert error(apply(model, x), expected) < 1e-4
