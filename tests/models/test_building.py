import jax
import numpy as np
import pytest
import segmentation_models_pytorch as smp
from flax import nnx

import jaxseg
from jaxseg import UserError, models
from jaxseg.config import ModelConfig
from jaxseg.config.model import ENCODERS, check_names
from jaxseg.models.layers import BatchNorm, Conv
from jaxseg.models.listing import count_parameters, list_models
from tests.models.reference import apply, error, images


def small(**options):
    return jaxseg.build("mobilenetv3_small", "unet", 2, weights="none", **options)


def test_the_seed_decides_the_weights():
    first, again, other = (models.to_arrays(small(seed=seed)) for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    name = "decoder.blocks.0.conv1.0.weight"
    assert not np.array_equal(first[name], other[name])


def test_initial_weights_have_the_spread_of_smps():
    ours = models.to_arrays(jaxseg.build("resnet18", "unet", 8, weights="none"))
    for name, tensor in smp.Unet("resnet18", encoder_weights=None, classes=8).named_parameters():
        assert ours[name].std() == pytest.approx(tensor.std().item(), rel=0.1), name


def test_arrays_fill_an_abstract_model_and_bad_ones_are_named():
    arrays, model = models.to_arrays(small()), small(abstract=True)
    models.load_arrays(model, arrays)
    assert all(np.array_equal(v, arrays[k]) for k, v in models.to_arrays(model).items())
    del arrays["encoder.bn1.running_var"]
    arrays |= {"spare": np.zeros(1), "segmentation_head.0.bias": np.zeros(5)}
    with pytest.raises(
        UserError, match=r"running_var; extra: spare.*0\.bias is \(5,\), not \(2,\)"
    ):
        models.load_arrays(model, arrays)


@pytest.mark.parametrize(
    ("encoder", "decoder"), [("mobilenetv3_small", "deeplabv3plus"), ("resnet18", "unet")]
)
def test_folding_keeps_the_logits_and_the_original(encoder, decoder):
    model, rng = jaxseg.build(encoder, decoder, 2, weights="none"), np.random.default_rng(0)
    arrays = models.to_arrays(model)
    vectors = {k: rng.uniform(0.5, 1, v.shape) for k, v in arrays.items() if v.ndim == 1}
    models.load_arrays(model, arrays | vectors)
    folded = models.fold_batch_norm(model)
    assert not any(isinstance(node, BatchNorm) for _, node in nnx.iter_graph(folded))
    assert models.to_arrays(model).keys() == arrays.keys()
    model.eval()
    assert error(apply(folded, images(33, 40)), apply(model, images(33, 40))) < 1e-4


@pytest.mark.parametrize("encoder", ["seresnet50", "xception", "lanenet"])
def test_each_batch_norm_names_a_convolution_of_its_width(encoder):
    decoder = {"seresnet50": "deeplabv3", "xception": "segformer"}.get(encoder, encoder)
    nodes = {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(jaxseg.build(encoder, decoder, 2, abstract=True))
    }
    norms = {k: v for k, v in nodes.items() if isinstance(v, BatchNorm) and v.after}
    convs = [nodes[f"{path.rpartition('.')[0]}.{norm.after}"] for path, norm in norms.items()]
    assert len(set(map(id, convs))) == len(norms) > 0
    for conv, norm in zip(convs, norms.values(), strict=True):
        assert isinstance(conv, Conv) and conv.weight.shape[-1:] == norm.weight.shape


class OwnEncoder(nnx.Module):
    channels, strides = (8, 16), (2, 4)

    def __init__(self, bands):
        self.first = nnx.Conv(bands, 8, (3, 3), 2, rngs=nnx.Rngs(0))
        self.second = Conv(8, 16, 3, stride=2)

    def __call__(self, images):
        x = self.first(images)
        return [x, self.second(x)]


class OwnDecoder(nnx.Module):
    def __init__(self, encoder):
        self.channels = encoder.channels[-1]

    def __call__(self, features):
        return jax.nn.relu(features[-1])


@pytest.mark.parametrize(
    "decoder", ["unet", "fpn", "deeplabv3", "deeplabv3plus", "segformer", OwnDecoder]
)
def test_own_modules_work_with_the_built_in_ones(decoder):
    logits = apply(jaxseg.build(OwnEncoder, decoder, 4, bands=5), images(13, 18, 5, batch=2))
    assert logits.shape == (2, 13, 18, 4) and logits.std() > 0


def test_an_own_module_is_told_what_it_lacks():
    with pytest.raises(UserError, match=r"\.channels and \.strides"):
        jaxseg.build(nnx.Sequential(), "unet", 2)


def test_a_single_logit_needs_two_classes():
    config = ModelConfig(encoder="lanenet", decoder="lanenet", single_logit=True)
    assert count_parameters(models.from_config(config, 2, abstract=True)) == 38_273_601
    with pytest.raises(UserError, match="single_logit"):
        models.from_config(config, 3, abstract=True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"encoder": "efficientnet-b1"}, "efficientnet_b1"),
        ({"decoder": "deeplabv3+"}, "deeplabv3"),
        ({"encoder": "lanenet"}, "one piece"),
        ({"encoder": "swin_tiny", "convention": "smp"}, "model.convention"),
        ({"encoder": "resnet50", "convention": "torchvision"}, "has no unet"),
        ({"decoder_channels": (8, 8)}, "decoder_channels"),
        ({"output_stride": 16}, "for DeepLab"),
        ({"decoder": "deeplabv3", "output_stride": 4}, "8, 16 or 32"),
    ],
)
def test_a_bad_config_names_the_fix(fields, message):
    with pytest.raises(UserError, match=message):
        check_names(ModelConfig(**fields))


def test_the_listing_counts_as_pytorch_does():
    listing = list_models()
    assert list(listing["encoders"]) == list(ENCODERS)
    original = smp.FPN("resnet34", encoder_weights=None, classes=2)
    total = listing["encoders"]["resnet34"]["parameters"] + listing["decoders"]["fpn"]["parameters"]
    assert total == sum(parameter.numel() for parameter in original.parameters())
