"""Importing models that PyTorch libraries made and saved themselves."""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
import torchvision
import transformers

import jaxseg
from jaxseg import UserError, cli
from jaxseg.config import ModelConfig
from jaxseg.interop import recognising, smp_config
from jaxseg.interop.twin import twin
from jaxseg.models import resolve, to_arrays
from jaxseg.runs import Run
from tests.models.reference import apply, as_if_trained, error, images, to_nchw, to_nhwc


def assert_same_logits(run, forward, size=(45, 67)):
    x = images(*size, len(run.schema.bands))
    with torch.no_grad():
        assert error(apply(Run.open(run).load_model(), x), to_nhwc(forward(to_nchw(x)))) < 1e-4


@pytest.fixture(scope="module")
def unet():
    return smp.Unet("tu-mobilenetv3_small_100", 5, None, decoder_channels=(32, 24, 16, 8, 8))


def test_an_smp_folder_becomes_a_run_from_the_command_line(tmp_path, caplog):
    original = smp.DeepLabV3Plus(
        "resnet18", encoder_weights=None, decoder_atrous_rates=(1, 2, 3), aux_params={"classes": 2}
    )
    as_if_trained(original).save_pretrained(tmp_path / "smp")
    words = [str(tmp_path / "smp"), "--workdir", str(tmp_path / "run"), "--classes", "sky,cloud"]
    assert cli.run(["import", *words]) == 0
    run = Run.open(tmp_path / "run")
    assert run.config.model.single_logit and run.schema.classes == ("sky", "cloud")
    assert run.schema.mean == pytest.approx((123.675, 116.28, 103.53))
    assert "ImageNet" in caplog.text
    assert_same_logits(run, lambda x: original(x)[0], (48, 64))


def test_torchvisions_deeplab_with_its_auxiliary_head(tmp_path):
    original = torchvision.models.segmentation.deeplabv3_resnet50(
        weights_backbone=None, num_classes=13, aux_loss=True
    )
    as_if_trained(original.backbone, size=32)
    as_if_trained(original.classifier, bands=2048, size=4)
    torch.save({"model": original.eval().state_dict(), "epoch": 3}, tmp_path / "model.pth")
    run = jaxseg.import_run(tmp_path / "model.pth", tmp_path / "run")
    assert_same_logits(run, lambda x: original(x)["out"])


def test_a_transformers_segformer_with_its_names_and_normalisation(tmp_path):
    labels = dict(enumerate("abcdefghijkl"))
    config = transformers.SegformerConfig(id2label=labels, decoder_hidden_size=64)
    original = as_if_trained(transformers.SegformerForSemanticSegmentation(config))
    original.save_pretrained(tmp_path / "hf")
    processor = {"image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (tmp_path / "hf" / "preprocessor_config.json").write_text(json.dumps(processor))
    run = jaxseg.import_run(tmp_path / "hf", tmp_path / "run")
    assert run.schema.classes == tuple(labels.values())
    assert run.schema.std == pytest.approx((51,) * 3)
    resize = torch.nn.Upsample((45, 67), mode="bilinear")
    assert_same_logits(run, lambda x: resize(original(x).logits))

    torch.save(original.state_dict(), tmp_path / "state.pth")
    bare = jaxseg.import_run(tmp_path / "state.pth", tmp_path / "bare")
    np.testing.assert_equal(to_arrays(bare.load_model()), to_arrays(run.load_model()))


def test_a_lightning_checkpoint_of_a_wrapped_four_band_model(tmp_path, caplog):
    original = smp.Unet("efficientnet-b1", encoder_weights=None, in_channels=4, classes=2)
    state = {f"model.module.{k}": v for k, v in as_if_trained(original, 4).state_dict().items()}
    checkpoint = {
        "state_dict": state | {"loss.weight": torch.ones(2)},
        "hyper_parameters": argparse.Namespace(data=Path("chips"), rate=np.float64(0.1)),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(3)}}}],
    }
    torch.save(checkpoint, tmp_path / "last.ckpt")
    with caplog.at_level(logging.INFO):
        run = jaxseg.import_run(tmp_path / "last.ckpt", tmp_path / "run")
    assert "loss" in caplog.text and "as stored" in caplog.text
    assert (run.config.model.encoder, run.config.model.convention) == ("efficientnet_b1", "smp")
    assert_same_logits(run, original)


@pytest.mark.parametrize(
    "config",
    [
        ModelConfig(encoder="resnet34", attention=True, decoder_channels=(64, 32, 16, 16, 16)),
        ModelConfig(
            encoder="resnext50_32x4d", decoder="fpn", merge="cat", decoder_channels=(8, 32)
        ),
        ModelConfig(
            encoder="resnet18",
            convention="timm",
            decoder="deeplabv3plus",
            separable=False,
            decoder_channels=(16,),
        ),
        ModelConfig(encoder="mit_b0", decoder="deeplabv3", separable=True, decoder_channels=(8,)),
        ModelConfig(encoder="swin_tiny", decoder="segformer", decoder_channels=(24,)),
    ],
    ids=lambda config: config.encoder,
)
def test_arguments_and_bare_tensors_both_give_back_the_config(config):
    config, original = resolve(config), twin(config, 3)
    tensors = {k: v.numpy() for k, v in original.state_dict().items() if v.is_floating_point()}
    arguments = original.config | {"_model_class": type(original).__name__}
    for fields in (recognising.recognise(tensors, ""), smp_config.from_arguments(arguments, "")):
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        assert resolve(ModelConfig(**fields)) == config


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("encoder.model.bn1.running_mean", None, "missing"),
        ("segmentation_head.0.weight", None, "missing"),
        ("decoder.spare.weight", torch.ones(2), "extra"),
        ("decoder.blocks.1.conv1.0.weight", torch.ones(5, 56, 3, 3), "misshapen"),
        ("encoder.model.conv_stem.weight", torch.full((16, 3, 3, 3), torch.nan), "NaN"),
    ],
)
def test_a_bad_tensor_is_named_and_nothing_is_written(unet, tmp_path, name, tensor, message):
    state = {k: v for k, v in (unet.state_dict() | {name: tensor}).items() if v is not None}
    torch.save(state, tmp_path / "w.pth")
    with pytest.raises(UserError, match=rf"{message}[^;,]* {name}(\.$| is \()"):
        jaxseg.import_run(tmp_path / "w.pth", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_of_two_networks_needs_a_prefix(unet, tmp_path):
    torch.save({"model": unet.state_dict(), "ema": unet.state_dict()}, tmp_path / "w.pth")
    with pytest.raises(UserError, match="--prefix ema"):
        jaxseg.import_run(tmp_path / "w.pth", tmp_path / "run")
    run = jaxseg.import_run(tmp_path / "w.pth", tmp_path / "run", prefix="ema")
    assert run.config.model.encoder == "mobilenetv3_small"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b", "c"]}, "--classes has 3"),
        ({"mean": [0.4] * 3, "std": [0.2] * 3}, "multiply yours by 255"),
        ({"mean": [9] * 3}, "together"),
    ],
)
def test_options_that_do_not_fit_the_model(unet, tmp_path, options, message):
    unet.save_pretrained(tmp_path / "smp")
    with pytest.raises(UserError, match=message):
        jaxseg.import_run(tmp_path / "smp", tmp_path / "run", **options)


@pytest.mark.parametrize(
    "change",
    [
        {"_model_class": "PSPNet"},
        {"encoder_name": "vgg16"},
        {"encoder_depth": 4},
        {"act_layer": "gelu"},
    ],
)
def test_what_cannot_be_built_exactly_is_refused_by_name(change):
    with pytest.raises(UserError, match=str(*change.values())):
        smp_config.from_arguments({"_model_class": "Unet"} | change, "folder")
