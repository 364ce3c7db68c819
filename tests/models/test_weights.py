"""Pretrained weights, proved on random ones that timm and transformers saved."""

import argparse
import json
import pathlib

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from jaxseg import UserError, models
from jaxseg.models.catalogue import ENCODERS
from jaxseg.models.renaming import rename
from jaxseg.models.torch_weights import to_torch
from jaxseg.models.weights import adapt_filters
from tests.models.reference import apply, as_if_trained, error, images, to_nchw, to_nhwc

FROM_TIMM = [
    n for n, entry in ENCODERS.items() if entry.weights and "timm/" in entry.weights.source
]


@pytest.mark.parametrize("encoder", FROM_TIMM)
def test_default_weights_are_described_as_timm_describes_them(encoder):
    weights = models.pretrained(encoder)
    theirs = timm.get_pretrained_cfg(weights.source.removeprefix("timm/"))
    assert (weights.mean, weights.std, weights.licence) == (theirs.mean, theirs.std, theirs.license)


@pytest.mark.parametrize(
    "encoder",
    [
        "seresnet50",
        "efficientnet_b1",
        "mobilenetv3_large",
        "xception",
        "convnext_tiny",
        "swin_tiny",
    ],
)
def test_a_timm_classifier_loads_less_its_head(encoder, tmp_path):
    name = models.pretrained(encoder).source.removeprefix("timm/")
    state = timm.create_model(name).state_dict()
    for tensor in state.values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    save_file(state, tmp_path / "w.safetensors")
    module = models.build_encoder(encoder, weights=str(tmp_path / "w.safetensors"))
    for key, array in to_torch(module, rename(models.to_arrays(module))).items():
        np.testing.assert_array_equal(array, state[key])


@pytest.mark.parametrize("encoder", ["mit_b0", "dinov2_small"])
def test_features_match_transformers(encoder, tmp_path):
    if encoder == "mit_b0":
        original = transformers.SegformerForImageClassification(transformers.SegformerConfig())
    else:
        config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        original = transformers.Dinov2Model(config)
    as_if_trained(original).save_pretrained(tmp_path / "saved")
    torch.save(original.state_dict(), tmp_path / "state.pth")
    saved, in_memory = (
        models.build_encoder(encoder, weights=str(tmp_path / name), convention="transformers")
        for name in ("saved", "state.pth")
    )
    np.testing.assert_equal(models.to_arrays(saved), models.to_arrays(in_memory))
    x = images(45, 73)
    ours, theirs = apply(saved, x), original(to_nchw(x), output_hidden_states=True)
    if encoder == "mit_b0":
        expected = [to_nhwc(state) for state in theirs.hidden_states]
    else:
        tokens = [original.layernorm(theirs.hidden_states[block]) for block in (4, 8, 12)]
        expected = [t[:, 1:].reshape(1, 3, 5, 384).detach().numpy() for t in tokens]
    assert max(error(*maps) for maps in zip(ours, expected, strict=True)) < 1e-4


@pytest.fixture(scope="module")
def resnet():
    return timm.create_model("resnet18").state_dict()


def test_named_bands_get_their_own_filters(resnet, tmp_path):
    save_file({k: v.bfloat16() for k, v in resnet.items()}, tmp_path / "w.safetensors")
    bands, weights = ["blue", "green", "red", "nir"], str(tmp_path / "w.safetensors")
    ours = models.build("resnet18", "unet", 2, bands=bands, weights=weights).encoder.conv1.weight
    rgb = resnet["conv1.weight"].bfloat16().float()
    expected = torch.cat([rgb.flip(1), rgb.mean(1, keepdim=True)], 1) * 3 / 4
    np.testing.assert_allclose(ours[...], expected.permute(2, 3, 1, 0), atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_unnamed_bands_get_timms_filters(resnet, count):
    filters = resnet["conv1.weight"]
    expected = timm.models.adapt_input_conv(count, filters.clone())
    np.testing.assert_allclose(adapt_filters(filters.numpy(), [""] * count), expected, atol=1e-6)


def test_a_folders_own_normalisation_and_licence_are_read(tmp_path):
    described = {"mean": [0.1, 0.2, 0.3], "std": [1, 1, 2], "license": "cc-by-4.0"}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": described}))
    expected = models.Weights(str(tmp_path), "cc-by-4.0", (0.1, 0.2, 0.3), (1, 1, 2))
    assert models.pretrained("resnet18", str(tmp_path)) == expected


def test_non_commercial_weights_must_be_asked_for():
    with pytest.raises(UserError, match=r"non-commercial.*weights=nvidia/mit-b2"):
        models.build("mit_b2", "segformer", 2)
    assert "non-commercial" in models.pretrained("mit_b2", "nvidia/mit-b2").licence


def test_weights_that_cannot_be_had_are_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for weights in ("auto", "weights/absent.pth", "imagenet", str(tmp_path)):
        with pytest.raises(UserError, match=r"--config\.model\.weights=none"):
            models.build("resnet18", "unet", 2, weights=weights)


def test_weights_of_another_network_are_an_error(resnet, tmp_path):
    torch.save(resnet, tmp_path / "w.pth")
    with pytest.raises(UserError, match=r"missing: layer1\.2\."):
        models.build_encoder("resnet34", weights=str(tmp_path / "w.pth"))


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_never_runs_code(tmp_path, zipped):
    checkpoint = {"args": argparse.Namespace(), "hook": Touches(tmp_path / "ran")}
    torch.save(checkpoint, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="state_dict"):
        models.build_encoder("resnet18", weights=str(tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
@pytest.mark.parametrize("keep", [0, 3, 200])
def test_a_cut_file_is_named(tmp_path, name, keep):
    (torch.save if name == "w.pth" else save_file)({"a": torch.ones(500)}, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:keep])
    with pytest.raises(UserError, match=f"{name} is not a whole"):
        models.build_encoder("resnet18", weights=str(tmp_path / name))
