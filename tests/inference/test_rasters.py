import importlib.util
import json
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile

from jaxseg import data
from jaxseg.data.labels import LabelMap, Reading
from jaxseg.inference import Predictor, predict_with
from jaxseg.inference.sheets import Sheet
from jaxseg.inference.team import Team
from tests.inference import nets

rasterio = pytest.importorskip("rasterio")
features, warp = (importlib.import_module(f"rasterio.{name}") for name in ("features", "warp"))

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_600_000)
OWN_CRS = "+proj=aea +lat_1=20 +lat_2=60 +lat_0=40 +lon_0=-96 +ellps=GRS80 +units=m"


def save_raster(path, image, **profile):
    height, width, count = image.shape
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "nodata": 0} | profile
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=image.dtype, **profile
    ) as file:
        file.write(np.moveaxis(image, -1, 0))
    return path


def scene(size):
    """An image with a corner and some specks of no data, and its mask."""
    image = nets.blobs(size)
    image[:140, :150], image[::37, ::41] = 0, 0
    return image, np.where(image.any(-1), image.argmax(-1), 255)


@pytest.fixture
def in_windows(monkeypatch):
    monkeypatch.setattr("jaxseg.inference.folders._MOST_TILED_PIXELS", 0)


@pytest.mark.parametrize(
    "profile", [{}, {"crs": OWN_CRS, "transform": rasterio.Affine(8, 6, 1000, 6, -8, 2000)}]
)
def test_outputs_lie_on_the_rasters_ground(predict, in_windows, tmp_path, profile):
    image, mask = scene((530, 700))
    source = save_raster(tmp_path / "map.tif", image, **profile)
    words = "--tile", 128, "--anomaly", "max_logit", "--probabilities", "--polygons", "geojson"
    assert predict(source, tmp_path / "out", *words)[0] == 0
    with rasterio.open(source) as original:
        crs, transform = original.crs, original.transform
    for name in ("anomaly/map.tif", "probabilities/map.tif", "map.tif"):
        with rasterio.open(tmp_path / "out" / name) as found:
            assert (found.crs, found.transform) == (crs, transform)
            np.testing.assert_array_equal(found.read_masks(1) == 0, mask == 255)
            ids = found.read(1)
    is_clear = np.diff(np.sort(image)[..., 1:])[..., 0] > 0
    np.testing.assert_array_equal(ids[is_clear], mask[is_clear])
    shapes = [
        (warp.transform_geom("OGC:CRS84", crs, it["geometry"]), it["properties"]["class_id"])
        for it in json.loads((tmp_path / "out/geojson/map.geojson").read_text())["features"][::20]
    ]
    drawn = features.rasterize(shapes, ids.shape, transform=transform)
    assert drawn.any()
    np.testing.assert_array_equal(drawn[drawn > 0], ids[drawn > 0])


WORLD_FILE = "10\n0\n0\n-10\n500005\n4599995\n"
NOTES = "<PAMDataset><GeoTransform>500000, 10, 0, 4600000, 0, -10</GeoTransform></PAMDataset>"


@pytest.mark.parametrize(
    ("image", "beside", "text"),
    [
        ("a.tif", "a.tfw", WORLD_FILE),
        ("a.TIF", "a.TFW", WORLD_FILE),
        ("a.tif", "a.tif.aux.xml", NOTES),
    ],
)
def test_a_file_beside_the_image_places_the_mask(predict, tmp_path, image, beside, text):
    nets.save(tmp_path / image, nets.blobs((40, 60)))
    (tmp_path / beside).write_text(text)
    predict(tmp_path / image, tmp_path / "out")
    with rasterio.open(tmp_path / "out/a.tif") as found:
        assert found.transform == TRANSFORM


def test_statistics_that_a_gis_left_do_not_make_a_photo_a_map(tmp_path):
    image = nets.save(tmp_path / "a.tif", nets.blobs((40, 60)))
    (tmp_path / "a.tif.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"/></PAMDataset>')
    predictor = Predictor([(nets.lopsided(), trained_on(32, 32))])
    np.testing.assert_array_equal(predictor(tmp_path / "a.tif"), predictor(image))
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset><GCPList/></PAMDataset>")
    assert (predictor(tmp_path / "a.tif") != predictor(image)).any()


def test_no_data_can_be_written_as_a_class(predict, tmp_path):
    image, mask = scene((150, 200))
    source, out = save_raster(tmp_path / "map.tif", image), tmp_path / "out"
    for words, value in (((), 255), (("--no-data-as", 0), 0), (("--no-data-as", "blue"), 2)):
        predict(source, out, *words)
        expected = np.where(mask == 255, value, mask)
        np.testing.assert_array_equal(tifffile.imread(out / "map.tif"), expected)
    assert "Unknown class '3'" in predict(source, out, "--no-data-as", 3)[2]


def test_blank_tiles_run_once_and_get_the_same_answer(monkeypatch):
    image = nets.blobs((128, 1024))
    image[:, :320], image[:, 576:], image[90, 1000] = 0, 255, 7
    predictor, launches = Predictor([(nets.lopsided(), nets.schema())], tile=128), []
    launch = Team.launch
    monkeypatch.setattr(Team, "launch", lambda *given: launches.append(1) or launch(*given))
    found = predictor.predict(image, probabilities=True).probabilities
    assert len(launches) == 8  # Of 15 tiles, four are black and five white.
    monkeypatch.setattr("jaxseg.inference.tiles._only_colour", lambda _: None)
    np.testing.assert_array_equal(found, predictor.predict(image, probabilities=True).probabilities)


def test_without_rasterio_the_mask_is_the_same(predict, in_windows, tmp_path, monkeypatch):
    source = save_raster(tmp_path / "map.tif", scene((200, 300))[0])
    predict(source, tmp_path / "with", "--tile", 128)
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda it: it != "rasterio" and find(it))
    monkeypatch.setattr(rasterio, "open", None)
    predict(source, tmp_path / "without", "--tile", 128)
    assert (tmp_path / "with/map.tif").read_bytes() == (tmp_path / "without/map.tif").read_bytes()


def trained_on(side, resize):
    labels = LabelMap(nets.schema().classes, {}, reading=Reading(sizes=((side, side),)))
    return nets.schema(resize=resize, labels=labels.to_json())


@pytest.mark.parametrize(
    ("side", "settings", "working"),
    [(32, {}, 320), (64, {}, 160), (16, {}, 640), (320, {}, 32), (64, {"resize": "run"}, 32)],
)
def test_a_map_keeps_the_scale_of_the_training_chips(
    in_windows, tmp_path, monkeypatch, side, settings, working
):
    monkeypatch.setattr("jaxseg.inference.team._SIDE_READ_AT_ONCE", 100)
    image = cv2.resize(nets.blobs((50, 80)), (320, 200), interpolation=cv2.INTER_CUBIC).clip(1)
    source = save_raster(tmp_path / "map.tif", image)
    predictor = Predictor([(nets.lopsided(), trained_on(side, 32))], tile=128, **settings)
    predict_with(predictor, input=source, out=tmp_path / "out", overlays=False)
    found = tifffile.imread(tmp_path / "out/map.tif")
    as_photo = Predictor([(nets.lopsided(), nets.schema(resize=working))], tile=128)
    assert (found == as_photo(image)).mean() > 0.995
    # As `evaluate` and a call with a path see it.
    [mapped] = predictor.map(data.find_images(source), lambda number, example, it: it.mask)
    np.testing.assert_array_equal(mapped, found)
    np.testing.assert_array_equal(predictor(source), found)


def test_a_scaled_map_has_no_data_exactly_where_the_input_has(in_windows, tmp_path):
    image, mask = scene((530, 701))
    predictor = Predictor([(nets.brightest(), trained_on(100, 37))], tile=128)
    predict_with(predictor, input=save_raster(tmp_path / "map.tif", image), out=tmp_path / "out")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/map.tif") == 255, mask == 255)


def test_memory_is_flat_as_a_raster_grows_tenfold(in_windows, tmp_path, monkeypatch):
    for name in ("finishing._BLOCK", "products._LONGEST_PICTURE", "outputs._TIFF_TILE"):
        monkeypatch.setattr(f"jaxseg.inference.{name}", 256)
    monkeypatch.setattr("jaxseg.inference.canvas._OVERLAP", 32)
    predictor, peaks = Predictor([(nets.brightest(), nets.schema())], tile=128), []
    for index, size in enumerate([(130, 130), (300, 600), (1500, 1200)]):
        source = save_raster(tmp_path / f"{index}.tif", nets.blobs(size))
        tracemalloc.start()
        predict_with(predictor, input=source, out=tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1500 * 1200  # A byte for each pixel.


def test_a_sheet_holds_what_an_array_would():
    rng = np.random.default_rng(0)
    array, sheet = np.zeros((30, 40, 2), np.float32), Sheet((30, 40, 2), np.float32)
    sheet[:, :] = 0
    for top, left, height, width in rng.integers(1, 28, (30, 4)):
        block = np.s_[top : top + height, left : left + width]
        array[block] = sheet[block] = rng.random(array[block].shape)
        np.testing.assert_array_equal(sheet[left:, :top], array[left:, :top])


def test_cloud_cover_chips_give_a_valid_submission(real_data, tmp_path):
    bands = {"bands": ("blue", "green", "red", "nir"), "mean": (3000,) * 4, "std": (900,) * 4}
    schema = nets.schema(classes=("clear", "cloud"), dtype="uint16", **bands)
    predictor = Predictor([(nets.Filter([[[[0], [0], [0], [1]]]]), schema)], tta="flips")
    chips = real_data / "cloud_cover/test_features"
    predict_with(predictor, input=chips, out=tmp_path, overlays=False)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["adwp.tif"]
    assert (tmp_path / "adwp.tif").stat().st_size <= 524_288
    expected = tifffile.imread(chips / "adwp/B08.tif") > 3000
    assert 0 < expected.mean() < 1
    for found in (tifffile.imread(tmp_path / "adwp.tif"), nets.read(tmp_path / "adwp.tif")):
        assert found.dtype == np.uint8
        np.testing.assert_array_equal(found, expected)
