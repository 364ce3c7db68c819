import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import segmentation_models_pytorch as smp
import torch

import jaxseg
from jaxseg import UserError, cli, models
from jaxseg.config import Config, ModelConfig
from jaxseg.data import Schema
from jaxseg.interop import formats
from jaxseg.runs import Run
from tests.models.reference import apply, error, images, to_nchw, to_nhwc

SCHEMA = Schema(
    classes=("clear", "cloud"),
    bands=("blue", "green", "red", "nir"),
    dtype="uint16",
    mean=(1.0, 2.0, 3.0, 4.0),
    std=(5.0, 6.0, 7.0, 8.0),
    resize=128,
)


def make_run(path, **fields):
    config = models.resolve(ModelConfig(weights="none", **fields))
    model, rng = models.from_config(config, 2, SCHEMA.bands), np.random.default_rng(0)
    arrays = models.to_arrays(model)
    vectors = {k: v + rng.uniform(0, 0.2, v.shape) for k, v in arrays.items() if v.ndim == 1}
    models.load_arrays(model, arrays | vectors)
    return Run.from_model(path, Config(model=config), SCHEMA, model)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return make_run(folder, encoder="resnet18", decoder="deeplabv3plus", single_logit=True)


def assert_round_trip(run, folder):
    back = Run.open(jaxseg.import_run(folder, folder.with_name("back")))
    assert (back.schema, back.config.model) == (run.schema, run.config.model)
    np.testing.assert_equal(models.to_arrays(back.load_model()), models.to_arrays(run.load_model()))


def test_smp_loads_the_folder_and_import_returns_identical_weights(run, tmp_path, capsys):
    assert cli.run(["export", str(run.path), "--to", "torch", "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith("Wrote")
    x = images(32, 48, 4, batch=2)
    theirs = smp.from_pretrained(str(tmp_path / "out")).eval()(to_nchw(x))
    assert error(apply(run.load_model(), x), to_nhwc(theirs)) < 1e-4
    assert json.loads((tmp_path / "out" / "jaxseg.json").read_text())["data"]["mean"] == [
        1,
        2,
        3,
        4,
    ]
    assert_round_trip(run, tmp_path / "out")


def test_plain_pytorch_loads_what_smp_cannot_build(tmp_path):
    run = make_run(tmp_path / "run", encoder="resnet18", decoder="deeplabv3", output_stride=32)
    jaxseg.export(run, tmp_path / "out")
    script = f"""
import sys, torch
network = torch.export.load({str(tmp_path / "out" / "model.pt2")!r}).module()
assert network(torch.randn(3, 4, 64, 90)).shape == (3, 2, 64, 90)
assert not {{"jaxseg", "timm", "segmentation_models_pytorch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_round_trip(run, tmp_path / "out")


def test_onnx_takes_any_batch_and_size(run, tmp_path):
    jaxseg.export(run, tmp_path / "model.onnx", to="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["jaxseg"])
    assert described["data"]["classes"] == ["clear", "cloud"]
    x = images(32, 21, 4, batch=3)
    (theirs,) = session.run(None, {"images": to_nchw(x).numpy()})
    assert error(apply(run.load_model(), x), to_nhwc(torch.tensor(theirs))) < 1e-4


def test_a_result_that_differs_is_not_written(run, tmp_path, monkeypatch):
    honest = formats.run_smp
    monkeypatch.setattr(formats, "run_smp", lambda *arguments: honest(*arguments) * 1.01)
    with pytest.raises(UserError, match="differ"):
        jaxseg.export(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("to", "out"), [("torch", ""), ("onnx", "config.json")])
def test_an_export_replaces_nothing_but_an_export(run, to, out):
    with pytest.raises(UserError, match="--out"):
        jaxseg.export(run, run.path / out, to=to)
    assert Run.open(run) == run
