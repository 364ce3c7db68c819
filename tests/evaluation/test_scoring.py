"""`jaxseg score` on files as other tools write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn import metrics as sklearn

import jaxseg
from jaxseg.config import DataConfig
from jaxseg.errors import UserError

RNG = np.random.default_rng(0)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.fromarray(values.astype(np.uint8)).save(path)
    else:
        (np.save if path.suffix == ".npy" else tifffile.imwrite)(path, values)


def labelled(folder, values, names=("a/1", "b/1", "b/2"), classes=None):
    truths = {name: RNG.choice(values, (20, 30)) for name in names}
    for name, truth in truths.items():
        save(folder / f"images/{name}.png", RNG.integers(256, size=(20, 30, 3)))
        save(folder / f"masks/{name}.png", truth)
    if classes:
        (folder / "classes.txt").write_text("\n".join(classes))
    return truths


def test_masks_with_a_class_held_out_in_the_middle(tmp_path):
    truths = labelled(tmp_path / "set", [0, 1, 2, 255], classes="xyz")
    masks = {name: RNG.choice([0, 1, 2, 255], (20, 30)) for name in truths}
    for name, mask in masks.items():
        save(tmp_path / f"out/{name}.png", mask)
    config = DataConfig(path=str(tmp_path / "set"), anomaly_classes=("y",))
    truth, mask = (np.array(list(it.values())) for it in (truths, masks))
    known = np.isin(truth, (0, 2))
    expected = sklearn.jaccard_score(truth[known], mask[known], labels=[0, 2], average=None)
    found = jaxseg.score(tmp_path / "out", config)["iou"]
    assert found == pytest.approx(dict(zip("xz", expected, strict=True)))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "1"])
def test_two_classes_saved_as_black_and_white(tmp_path, mode):
    for name, truth in labelled(tmp_path / "set", [0, 1]).items():
        save(file := tmp_path / f"out/{name}.png", 255 * truth)
        Image.open(file).convert(mode).save(file)
    assert jaxseg.score(tmp_path / "out", tmp_path / "set")["miou"] == 1


def test_255_is_no_data_in_every_mask_once_one_holds_a_1(tmp_path):
    truths = labelled(tmp_path / "set", [0, 1], names="12")
    save(tmp_path / "out/1.png", 255 * truths["1"])
    save(tmp_path / "out/2.png", truths["2"])
    found = jaxseg.score(tmp_path / "out", tmp_path / "set")["pixel_accuracy"]
    assert found == pytest.approx(1 - truths["1"].mean() / 2)


def test_black_and_white_masks_miss_as_ids_do(tmp_path):
    for name in labelled(tmp_path / "set", [0, 1, 1, 255], classes="ab"):
        mask = RNG.choice([0, 1], (20, 30))
        save(tmp_path / f"ids/{name}.png", mask)
        save(tmp_path / f"white/{name}.png", 255 * mask)
    ids, white = (jaxseg.score(tmp_path / it, tmp_path / "set") for it in ("ids", "white"))
    assert ids == white and 0 < ids["miou"] < 1


def test_two_files_for_one_image_are_refused(tmp_path):
    for suffix in ("png", "tif"):
        save(tmp_path / f"out/1.{suffix}", np.zeros((20, 30), np.uint8))
    labelled(tmp_path / "set", [0, 1], names="1")
    with pytest.raises(UserError, match=r"1\.png.*1\.tif are for one image"):
        jaxseg.score(tmp_path / "out", tmp_path / "set")


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("tif", "float32"), ("npy", "float16"), ("npy", "uint8"), ("npy", "bool")]
)
def test_maps_for_a_set_that_marks_only_anomalies(tmp_path, suffix, dtype):
    truths = labelled(tmp_path / "road_anomaly", [0, 0, 2, 255])
    maps = {
        name: (RNG.random((20, 30)) * 3 + (it == 2) * 2).round().astype(dtype)
        for name, it in truths.items()
    }
    for name, values in maps.items():
        save(tmp_path / f"out/anomaly/{name}.{suffix}", values)
    with pytest.raises(UserError, match="mask_encoding=anomalies"):
        jaxseg.score(tmp_path / "out", tmp_path / "road_anomaly")
    config = DataConfig(path=str(tmp_path / "road_anomaly"), mask_encoding="anomalies")
    found = jaxseg.score(tmp_path / "out", config)
    truth, score = (np.array(list(it.values())) for it in (truths, maps))
    expected = sklearn.average_precision_score(truth[truth < 255] == 2, score[truth < 255])
    assert found["miou"] is None
    assert found["anomaly"]["anomaly"]["aupr"] == pytest.approx(expected)


def test_maps_are_scored_against_a_class_named_anomaly(tmp_path):
    for name, truth in labelled(tmp_path / "set", [0, 1, 2], classes=["a", "b", "anomaly"]).items():
        save(tmp_path / f"out/anomaly/{name}.npy", truth)
    assert jaxseg.score(tmp_path / "out", tmp_path / "set")["anomaly"]["anomaly"]["aupr"] == 1


@pytest.mark.parametrize(
    ("file", "values", "message"),
    [
        ("1.png", np.zeros((30, 20)), r"1\.png.*shape \(30, 20\)"),
        ("1.png", np.full((20, 30), 7), r"1\.png.*holds 7"),
        ("2.png", np.zeros((20, 30)), r"no prediction for .*1\.png"),
        ("anomaly/1.tif", np.full((20, 30), np.nan), r"1\.tif.*NaN"),
        ("anomaly/1.npy", np.array([None]), r"1\.npy"),
    ],
)
def test_bad_predictions_are_named(tmp_path, file, values, message):
    labelled(tmp_path / "set", [0, 1, 2], names=["1"], classes="xyz")
    save(tmp_path / "out" / file, values)
    with pytest.raises(UserError, match=message):
        jaxseg.score(
            tmp_path / "out", DataConfig(path=str(tmp_path / "set"), anomaly_classes=("y",))
        )
