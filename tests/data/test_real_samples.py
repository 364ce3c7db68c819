"""Real files of each kind, against the answers that their own tools give."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg import data
from jaxseg.config import DataConfig

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def read(path):
    return data.open_for_evaluation(DataConfig(path=str(path), split="all"), None)


def ids(path):
    values = np.asarray(Image.open(path)).astype(int)
    return np.where(values == 255, data.IGNORE, values)


@pytest.mark.parametrize(
    ("folder", "images"),
    [
        ("streethazards", 1),
        ("cloud_cover", 3),
        ("lanes/val", 5),
        ("formats/labelme/primitives", 1),
        ("formats/labelme/embedded", 1),
        ("formats/labelme/semantic_segmentation/data_dataset_voc", 3),
        ("formats/coco/rle", 2),
        ("formats/cityscapes", 1),
    ],
)
def test_samples_read_with_no_options_and_survive_conversion(real_data, tmp_path, folder, images):
    original = read(real_data / folder)
    jaxseg.convert(real_data / folder, "folder", tmp_path / "out")
    converted = read(tmp_path / "out")
    assert (len(original.examples), original.schema.classes) == (images, converted.schema.classes)
    by_name = {example.name: example for example in converted.examples}
    for example in original.examples:
        assert np.array_equal(example.image, by_name[example.name].image)
        assert np.array_equal(example.mask, by_name[example.name].mask)


def test_records_that_tensorflow_wrote(real_data):
    found = jaxseg.inspect(real_data / "lanes")
    assert (found.splits, found.problems, len(found.classes)) == (
        {"train": 32, "validation": 5},
        [],
        2,
    )


def test_labelme_matches_its_own_export(real_data):
    folder = real_data / "formats/labelme/semantic_segmentation"
    for example in read(folder / "data_annotated").examples:
        exported = ids(folder / f"data_dataset_voc/SegmentationClass/{example.name}.png")
        assert (example.mask != exported).sum() <= 2  # Pillow's edges have changed a little since.
    folder = real_data / "formats/labelme/embedded"
    assert (read(folder).examples[0].mask == ids(folder / "apc2016_obj3/label.png")).mean() > 0.9999


@pytest.mark.parametrize("kind", ["polygons", "rle"])
def test_coco_matches_pycocotools(real_data, kind):
    from pycocotools.coco import COCO

    reference, ours = (
        COCO(real_data / f"formats/coco/{kind}/annotations.json"),
        read(real_data / f"formats/coco/{kind}"),
    )
    for example, image in zip(ours.examples, reference.dataset["images"], strict=True):
        expected = np.zeros_like(example.mask)
        for each in reference.imgToAnns[image["id"]]:
            name = reference.cats[each["category_id"]]["name"]
            expected[reference.annToMask(each) > 0] = ours.schema.classes.index(name)
        assert np.array_equal(example.mask, expected)


def test_cityscapes_matches_its_train_ids(real_data):
    folder = real_data / "formats/cityscapes"
    # The sample's two masks were shrunk separately, so they disagree along some edges.
    assert (
        read(folder).examples[0].mask == ids(next(folder.glob("*/*TrainIds.png")))
    ).mean() > 0.997


def test_the_colour_mask_matches_its_ids(real_data, tmp_path):
    shutil.copytree(real_data / "streethazards/test/images/test/t6", tmp_path / "images")
    shutil.copytree(real_data / "formats/colour_mask", tmp_path / "masks")
    assert np.array_equal(
        read(tmp_path).examples[0].mask, read(real_data / "streethazards").examples[0].mask
    )


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", ["RGBA.uint16", "all-nodata", "cogeo", "float_nan", "rgb_lzw"])
def test_no_data_matches_gdal(real_data, name):
    rasterio = pytest.importorskip("rasterio")
    example = data.read_image(real_data / f"formats/geotiff/{name}.tif")
    with rasterio.open(real_data / f"formats/geotiff/{name}.tif") as raster:
        valid = raster.dataset_mask() > 0
    assert np.array_equal(np.ones_like(valid) if example.valid is None else example.valid, valid)


def test_the_command_prints_one_object(real_data, tmp_path, capsys):
    from jaxseg import cli

    cli.run(["inspect", str(real_data / "rover"), "--json", "--sheet", str(tmp_path / "a.html")])
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["bands"], len(found["classes"]), found["problems"]) == (
        2,
        3,
        3,
        [],
    )
    assert (tmp_path / "a.html").read_text().count("<img") == 2
