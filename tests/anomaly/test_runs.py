"""Fitting, calibration, `predict` and `score` on a run that holds out its middle class."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import tifffile
from flax import nnx
from PIL import Image

import jaxseg
from jaxseg import models
from jaxseg.anomaly.scores import NAMES
from jaxseg.cli.tables import print_results
from jaxseg.config import DataConfig
from jaxseg.data import ANOMALY
from jaxseg.errors import UserError
from jaxseg.evaluation import banks, fitting
from jaxseg.evaluation.measuring import open_data
from tests import tiny
from tests.anomaly.patches import Patches

HELD_OUT = {"data.anomaly_classes": "red"}
MODEL = tiny.network(2)


@pytest.fixture(scope="module", autouse=True)
def no_download():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "build_encoder", lambda name: Patches())
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 3), ("test", 3)):
        for index in range(count):
            for kind, pixels in zip(("images", "masks"), tiny.draw(rng, (64, 64)), strict=True):
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / split / kind / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(tiny.CLASSES))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    changes = {"evaluate.anomaly": "all", "augment.outliers": "shapes"}
    config = tiny.config(data, steps=30, **HELD_OUT, **changes)
    return jaxseg.train(config, tmp_path_factory.mktemp("run"), model=MODEL)


@pytest.fixture
def unfitted(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("fitted"))


def lose_data(folder):
    stored = json.loads((folder / "config.json").read_text())
    stored["config"]["data"]["path"] = str(folder / "gone")
    (folder / "config.json").write_text(json.dumps(stored))


def test_training_reports_every_score(run, capsys):
    results, page = run.results(), (run.path / "report.html").read_text()
    assert tuple(results["anomaly"]) == NAMES
    assert results["anomaly"]["knn"]["aupr"] > 0.6
    assert all(f"{name} (bright" in page for name in NAMES) and "Histograms" in page
    print_results(lambda: results, as_json=False)
    assert f"{results['anomaly']['hybrid']['regions']['siou']:.4f}" in capsys.readouterr().out


def test_score_agrees_with_evaluate_and_nothing_is_fitted_twice(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "find_training_data", lambda *_: pytest.fail("fitted again"))
    jaxseg.predict(run, input=data / "test/images", out=tmp_path, anomaly="all", model=MODEL)
    assert set(np.unique(Image.open(tmp_path / "0.png"))) == {0, 2}
    scored = jaxseg.score(tmp_path, DataConfig(path=str(data), anomaly_classes=("red",)))
    assert scored == jaxseg.evaluate(run, anomaly="all", model=MODEL) == run.results()


def test_the_threshold_gives_its_rate_on_known_validation_pixels(run, data, tmp_path):
    options = {"anomaly": "knn", "false_alarms": 0.02, "model": MODEL}
    validation = DataConfig(path=str(data), split="validation")
    found = jaxseg.evaluate(run, data=validation, **options)["anomaly"]["knn"]["calibrated"]
    assert found["false_alarms"] == pytest.approx(0.02, abs=2e-4)
    jaxseg.predict(run, input=data / "val/images", out=tmp_path, **options)
    unknown = np.array(Image.open(tmp_path / "0.png")) == len(tiny.CLASSES)
    np.testing.assert_array_equal(
        unknown, tifffile.imread(tmp_path / "anomaly/0.tif") > found["threshold"]
    )
    regions = json.loads((tmp_path / "regions/0.json").read_text())["regions"]
    assert sum(region["area"] for region in regions) == unknown.sum() > 100
    assert jaxseg.score(tmp_path, validation)["pixel_accuracy"] < 0.98


def test_held_out_pixels_never_reach_the_bank(run):
    examples = open_data([run], DataConfig(split="train")).examples

    class Repainted(list):
        sizes = examples.sizes

    repainted = Repainted(
        dataclasses.replace(it, image=np.where(it.mask[..., None] == ANOMALY, 9, it.image))
        for it in examples
    )
    extractor = banks.load_extractor(run.schema)
    np.testing.assert_equal(*(banks.fit_bank(extractor, it) for it in (examples, repainted)))


def test_moved_data_is_named_and_can_be_given(run, data, unfitted, tmp_path):
    lose_data(unfitted)
    image = data / "test/images/0.png"
    with pytest.raises(UserError, match=r"gone no longer exists.\n.*--fit-data"):
        jaxseg.load(unfitted, model=MODEL).predict(image, anomaly="sml")
    only_test = shutil.copytree(data / "test", tmp_path / "only_test")
    shutil.copy(data / "classes.txt", only_test)
    with pytest.raises(UserError, match="--fit-data"):
        jaxseg.evaluate(unfitted, data=only_test, anomaly="sml", model=MODEL)
    assert jaxseg.evaluate(unfitted, data=data, anomaly="all", model=MODEL) == run.results()
    shutil.rmtree(unfitted / "fitted")
    jaxseg.load(unfitted, model=MODEL, fit_data=data).scorer("knn")
    assert len(list(unfitted.glob("fitted/bank-*"))) == 1


def test_a_run_that_cannot_be_written_keeps_its_fit_in_the_cache(unfitted, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (unfitted / "fitted").write_text("Unlike permissions, a file in the way also stops root.")
    first = jaxseg.load(unfitted, model=MODEL).scorer("knn")
    lose_data(unfitted)
    second = jaxseg.load(unfitted, model=MODEL).scorer("knn")
    np.testing.assert_array_equal(first.bank.features, second.bank.features)


def test_all_leaves_out_what_cannot_apply(run, monkeypatch):
    def offline(name):
        raise UserError("No connection.")

    predictor = jaxseg.load(run, model=MODEL)
    predictor.schema = dataclasses.replace(predictor.schema, dtype="uint16")
    assert predictor.scorer("all").names == NAMES[:-2]
    with pytest.raises(UserError, match="8-bit"):
        predictor.scorer("hybrid")
    monkeypatch.setattr(models, "build_encoder", offline)
    predictor = jaxseg.load(run, model=MODEL)
    assert predictor.scorer("all").names == NAMES[:-2]
    with pytest.raises(UserError, match="cannot be downloaded"):
        predictor.scorer("knn")


def test_all_suits_a_module_that_offers_no_features(data, tmp_path):
    class Plain(nnx.Module):
        def __init__(self):
            self.mix = nnx.Linear(3, 2, rngs=nnx.Rngs(0))

        def __call__(self, images, key=None):
            return self.mix(images)

    config = tiny.config(data, steps=1, **HELD_OUT, **{"evaluate.anomaly": "all"})
    found = jaxseg.train(config, tmp_path, model=Plain()).results()["anomaly"]
    assert set(NAMES) - set(found) == {"mahalanobis", "heat"}


def test_a_mistyped_score_stops_a_job_before_it_trains(data, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'hybrid'"):
        tiny.train(data, tmp_path, **{"evaluate.anomaly": "hybird"})
    assert not jaxseg.Run.is_trained(tmp_path)


def test_scores_work_with_views_ensembles_and_tiles(run, data):
    image = np.tile(np.array(Image.open(data / "test/images/0.png")), (2, 4, 1))
    plain = jaxseg.load(run, run, model=MODEL, tta="hflip")
    tiled = jaxseg.load(run, run, model=MODEL, tta="hflip", tile=128)
    names = ["sml", "heat", "hybrid"]
    whole, pieces = (it.predict(image, anomaly=names).scores for it in (plain, tiled))
    for name in names:
        assert np.corrcoef(whole[name].ravel(), pieces[name].ravel())[0, 1] > 0.9
