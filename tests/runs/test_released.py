"""What a release stored still opens. Never write `released/` again: add a folder for a new format.

Version 0.1.0 wrote `ensemble/` from `data/`, tuned it, fitted its scores and gave `answer.npz`.
Since then only the reports and TensorBoard events were removed, and paths made relative.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import jaxseg
from jaxseg import models
from jaxseg.evaluation import fitting
from jaxseg.models.arrays import shapes
from tests import tiny
from tests.anomaly.patches import Patches


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "released/0.1.0", tmp_path / "stored")


def test_a_released_run_gives_its_answer_with_all_that_was_fitted(stored, monkeypatch):
    monkeypatch.setattr(models, "build_encoder", lambda name: Patches())
    monkeypatch.setattr(fitting, "find_training_data", lambda *_: pytest.fail("fitted again"))
    predictor = jaxseg.load(stored / "ensemble", model=tiny.network())
    found = predictor.predict(
        stored / "data/val/images/0.png",
        anomaly=["hybrid", "sml", "heat"],
        probabilities=True,
        false_alarms=0.05,
    )
    expected = dict(np.load(stored / "answer.npz"))
    assert predictor.schema.classes == tiny.CLASSES
    assert (found.mask == expected.pop("mask")).mean() > 0.998
    for name, values in (found.scores | {"probabilities": found.probabilities}).items():
        np.testing.assert_allclose(values, expected[name], atol=2e-3, err_msg=name)


def test_a_released_run_knows_its_data_and_resumes(stored):
    run = stored / "ensemble/only"
    tiny.train(stored / "data", run, steps=22, log_every=10)
    steps, losses = zip(*tiny.logged(run), strict=True)
    assert steps == (10, 20, 22)
    assert losses[2] == pytest.approx(0.427, abs=0.05)  # The release's own next steps.


def test_networks_keep_the_names_and_shapes_that_checkpoints_hold(stored):
    for pair, checksum in json.loads((stored / "networks.json").read_text()).items():
        held = shapes(jaxseg.build(*pair.split(), 3, abstract=True))
        assert zlib.crc32(json.dumps(held, sort_keys=True).encode()) == checksum, pair
