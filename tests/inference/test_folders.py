import json
import os
import shutil

import cv2
import numpy as np
import pytest
import tifffile

import jaxseg
from jaxseg import anomaly, data, sharding
from jaxseg.config import DataConfig
from jaxseg.inference import Predictor, outputs, predict_with
from tests.inference import nets


@pytest.fixture
def photos(tmp_path):
    """A folder, and the right mask for each name in it."""
    images = {
        name: nets.save(tmp_path / "photos" / f"{name}.png", nets.blobs((40 + seed, 60), seed))
        for seed, name in enumerate(("a", "b.v2", "deep/a", "overlays/a", "anomaly/a"))
    }
    return tmp_path / "photos", {name: image.argmax(-1) for name, image in images.items()}


def assert_masks(out, masks):
    for name, mask in masks.items():
        np.testing.assert_array_equal(nets.read(out / f"{name}.png"), mask)


def test_every_output_is_written_in_its_place(predict, photos, tmp_path):
    (folder, masks), out = photos, tmp_path / "out"
    status, printed, _ = predict(folder, out, "--anomaly", "max_logit,msp", "--probabilities")
    assert (status, printed) == (0, f"Wrote 5 predictions to {out}.\n")
    assert_masks(out, masks)
    logits = (nets.read(folder / "deep/a.png") - 128.0) / 32
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    for name, expected in (
        ("anomaly", -logits.max(-1)),
        ("anomaly_msp", -chances.max(-1)),
        ("probabilities", chances),
    ):
        found = tifffile.imread(out / name / "deep/a.tif")
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert nets.read(out / "overlays/overlays/a.jpg").shape == (43, 60, 3)
    assert not list(out.rglob("*partial*"))


def test_unreadable_inputs_are_named_and_the_rest_are_done(predict, photos, tmp_path):
    folder, masks = photos
    (folder / "empty.jpg").touch()
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:900])
    (folder / "film.mp4").write_text("no film")
    tifffile.imwrite(
        folder / "five.tif",
        np.ones((20, 20, 5), np.uint8),
        photometric="minisblack",
        planarconfig="contig",
    )
    status, _, errors = predict(folder, tmp_path / "out")
    assert status == 2
    assert all(f"{name}: " in errors for name in ("empty.jpg", "cut.png", "film.mp4", "five.tif"))
    assert_masks(tmp_path / "out", masks)


def test_an_interrupted_folder_continues_and_keeps_nothing_of_another_model(
    predict, photos, colour_runs, tmp_path, monkeypatch
):
    (folder, masks), out = photos, tmp_path / "out"
    predict(folder, out, "--probabilities", run=colour_runs[1])
    save = outputs.save_prediction

    def fail_on_one(file, mask, *arguments, **options):
        save(file, mask, *arguments, **options)
        if len(mask) == 44:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "save_prediction", fail_on_one)
        assert predict(folder, out)[0] == 130
    done = {name: mask for name, mask in masks.items() if (out / f"{name}.png").exists()}
    assert "a" in done and "anomaly/a" not in done
    assert_masks(out, done)
    assert not list(out.rglob("*.tif"))
    written_at = (out / "a.png").stat().st_mtime_ns
    assert f"{len(done)} more were already there" in predict(folder, out)[1]
    assert (out / "a.png").stat().st_mtime_ns == written_at
    assert_masks(out, masks)


def test_a_changed_input_or_setting_is_predicted_again(predict, photos, tmp_path):
    (folder, masks), out = photos, tmp_path / "out"
    predict(folder, out, "--anomaly", "max_logit")
    masks["a"] = nets.save(folder / "a.png", nets.blobs((40, 60), 9)).argmax(-1)
    assert "Wrote 1 prediction " in predict(folder, out)[1]
    assert_masks(out, masks)
    predict(folder, out, "--anomaly", "energy")
    assert outputs.score_name(str(out / "anomaly/deep/a.tif")) == "energy"
    assert "Wrote 5" in predict(folder, out, "--postprocess", "erode:3")[1]
    assert (nets.read(out / "a.png") != masks["a"]).any()


def test_another_folders_twin_or_another_normalisation_is_predicted_again(predict, tmp_path):
    for seed in range(2):
        image = nets.save(tmp_path / f"{seed}/a.bmp", nets.blobs((40, 60), seed))
        os.utime(tmp_path / f"{seed}/a.bmp", (0, 0))
        predict(tmp_path / str(seed), tmp_path / "out")
        assert_masks(tmp_path / "out", {"a": image.argmax(-1)})
    same_weights = nets.save_run(tmp_path / "run", nets.brightest(), mean=(0, 300, 300))
    predict(tmp_path / "1", tmp_path / "out", run=same_weights)
    assert not nets.read(tmp_path / "out/a.png").any()


def test_inputs_labels_and_corrections_are_never_replaced(predict, photos, colour_runs, tmp_path):
    folder, _ = photos
    nets.save(tmp_path / "labels/deep/a.png", np.ones((42, 60), np.uint8))
    predict(folder, tmp_path / "out")
    nets.save(tmp_path / "out/a.png", np.ones((40, 60), np.uint8))
    before = nets.contents(tmp_path)
    for source, out, cause in (
        (folder, folder, "holds input files"),
        (folder, folder / "deep", "holds input files"),
        (folder / "a.png", folder, "is no prediction"),
        (folder, tmp_path / "labels", "is no prediction"),
        (folder, tmp_path / "out", "has been edited"),
        (tmp_path / "out/b.v2.png", tmp_path / "out", "is an input"),
        (folder, folder / "a.png", "is a file"),
    ):
        status, _, errors = predict(source, out, run=colour_runs[1])
        assert status == 2 and cause in errors
    assert predict(folder, tmp_path / "out")[0] == 0
    assert nets.contents(tmp_path) == before


def test_an_output_folder_inside_the_input_is_no_input(predict, photos):
    folder, masks = photos
    predict(folder, folder / "out")
    assert "Wrote 0 predictions" in predict(folder, folder / "out")[1]
    assert_masks(folder / "out", masks)


def test_inputs_with_one_stem_each_get_a_mask(predict, tmp_path):
    png, bmp = (
        nets.save(tmp_path / f"in/a.{it}", nets.blobs((40, 60), len(it) + ord(it[0])))
        for it in ("png", "bmp")
    )
    assert predict(tmp_path / "in", tmp_path / "out")[0] == 0
    assert_masks(tmp_path / "out", {"a.png": png.argmax(-1), "a.bmp": bmp.argmax(-1)})


def test_a_mask_and_an_anomaly_map_with_one_path_are_refused(predict, tmp_path):
    for name in ("a.tif", "anomaly/a.tif"):
        nets.save(tmp_path / "in" / name, nets.blobs((40, 60)))
    status, _, errors = predict(tmp_path / "in", tmp_path / "out", "--anomaly", "max_logit")
    assert status == 2 and "would both write" in errors
    assert not (tmp_path / "out").exists()


def test_hosts_share_the_work_that_is_left(predict, photos, tmp_path, monkeypatch):
    folder, masks = photos
    found = []
    for host in range(2):
        monkeypatch.setattr(sharding, "host_share", lambda host=host: (host, 2))
        predict(folder, tmp_path / str(host), "--no-overlays")
        found += [name for name in masks if (tmp_path / f"{host}/{name}.png").exists()]
    assert sorted(found) == sorted(masks)


def test_unknown_objects_get_an_id_and_a_list(tmp_path):
    image = np.full((50, 60, 3), (250, 0, 0), np.uint8)
    image[10:20, 30:45] = 9
    nets.save(tmp_path / "a.png", image)
    predictor = Predictor([(nets.brightest(), nets.schema())])
    predictor.alarm = lambda score, rate: anomaly.Alarm(score, 0.0, rate)
    predict_with(predictor, input=tmp_path / "a.png", out=tmp_path / "out", false_alarms=0.01)
    assert_masks(tmp_path / "out", {"a": 3 * (image[..., 0] == 9)})
    [region] = json.loads((tmp_path / "out/regions/a.json").read_text())["regions"]
    assert (region["box"], region["area"]) == ([30, 10, 15, 10], 150)


def test_labelme_files_read_back_as_the_mask(predict, tmp_path):
    mask = np.zeros((90, 120), np.uint8)
    for radius, label in ((40, 1), (28, 0), (16, 2), (6, 1)):
        cv2.circle(mask, (50, 44), radius, label, -1)
    mask[:30, 100:], mask[80, 110] = 2, 1
    nets.save(tmp_path / "in/rings.png", np.eye(3, dtype=np.uint8)[mask] * 200)
    predict(tmp_path / "in", tmp_path / "out", "--polygons", "labelme")
    shutil.rmtree(tmp_path / "in")
    found = data.open_for_evaluation(DataConfig(path=str(tmp_path / "out/labelme")), None)
    assert found.schema.classes == ("_background_", "green", "blue")
    assert (found.examples[0].mask == mask).mean() > 0.985


def test_labelme_files_leave_no_gaps_between_classes(tmp_path):
    mask = nets.save(tmp_path / "in/a.png", nets.blobs((120, 160))).argmax(-1)
    predictor = Predictor([(nets.brightest(), nets.schema(classes=("sky", "road", "car")))])
    predict_with(predictor, input=tmp_path / "in", out=tmp_path / "out", polygons="labelme")
    found = data.open_for_evaluation(DataConfig(path=str(tmp_path / "out/labelme")), None)
    assert found.schema.classes == ("_background_", "sky", "road", "car")
    assert (found.examples[0].mask == 0).mean() < 0.001
    assert (found.examples[0].mask == mask + 1).mean() > 0.96


def test_video_to_video(predict, tmp_path):
    writer = cv2.VideoWriter(
        str(tmp_path / "film.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48)
    )
    order = [0, 1, 2, 2, 1, 0, 0, 2, 1]
    for band in order:
        writer.write(np.full((48, 64, 3), 120 + 30 * np.eye(3)[2 - band], np.uint8))
    writer.release()
    assert predict(tmp_path / "film.avi", tmp_path / "out", "--anomaly", "msp")[0] == 0
    capture = cv2.VideoCapture(str(tmp_path / "out/film.mp4"))
    assert capture.get(cv2.CAP_PROP_FPS) == 12
    colours = jaxseg.data.pictures.palette(nets.schema())
    for band in order:
        frame = capture.read()[1][..., ::-1]
        assert frame.shape == (48, 64, 3)
        expected = (120 + 30 * np.eye(3)[band] + colours[band]) / 2
        np.testing.assert_allclose(frame.mean((0, 1)), expected, atol=8)
    assert not capture.read()[0]
    assert (tmp_path / "out/overlays_msp/film.mp4").exists()


def test_a_large_photo_goes_through_the_disk_to_the_same_files(predict, tmp_path, monkeypatch):
    nets.save(tmp_path / "a.png", nets.blobs((90, 2100)))
    found = []
    for limit in (2**22, 0):
        monkeypatch.setattr("jaxseg.inference.folders._MOST_PIXELS", limit)
        out = tmp_path / str(limit)
        predict(tmp_path / "a.png", out, "--resize", "256", "--probabilities", "--anomaly", "msp")
        found.append({path.relative_to(out): it for path, it in nets.contents(out).items()})
    assert found[0] == found[1]
    assert nets.read(out / "overlays/a.jpg").shape == (45, 1050, 3)
