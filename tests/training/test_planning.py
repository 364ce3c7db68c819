import pytest
import segmentation_models_pytorch as smp
import torch
from torch.utils.flop_counter import FlopCounterMode

import jaxseg
from jaxseg.config import Config, override

CONFIG = override(Config(), {"model.encoder": "resnet18", "train.crop": 64, "train.batch_size": 16})


def test_parameters_and_flops_match_pytorchs_count():
    peer = smp.Unet("resnet18", encoder_weights=None, classes=5)
    with FlopCounterMode(display=False) as counter:
        peer(torch.zeros(2, 3, 64, 64)).sum().backward()
    plan = jaxseg.plan(CONFIG, "v5p-16", classes=5)
    assert plan["devices"] == 8
    assert plan["parameters"] == sum(it.numel() for it in peer.parameters())
    assert plan["flops"] == pytest.approx(counter.get_total_flops(), rel=0.03)
    assert plan["communication_bytes"] == 2 * 4 * plan["parameters"] * 7 / 8


def test_a_crop_too_large_for_a_device_is_told_apart():
    large = override(CONFIG, {"train.crop": 8192, "train.batch_size": None})
    assert not jaxseg.plan(large, "v5e-64")["fits"]
    assert jaxseg.plan(override(large, {"train.height_shards": 8}), "v5e-128")["fits"]
