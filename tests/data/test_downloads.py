"""Trees as labelling tools export them and as well-known data sets unpack."""

import json

import numpy as np
import pytest

import jaxseg
from jaxseg.data import ANOMALY, IGNORE, standard_classes
from jaxseg.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

BLACK, RED, GREEN = (0, 0, 0), (200, 0, 0), (0, 200, 0)


def assert_read_as(shop, classes, labels, splits, **settings):
    found, read = jaxseg.inspect(config=shop.config(**settings)), shop.read(**settings)
    assert (read.schema.classes, found.splits, found.problems) == (classes, splits, [])
    for example in read.examples:
        np.testing.assert_array_equal(example.mask, shop.stripes(labels, dtype=int))
    shop.assert_survives_conversion(**settings)


def coco(categories, *files):
    """The last category covers the right half of each image."""
    half = {"category_id": categories[-1]["id"], "segmentation": [[8, 0, 16, 0, 16, 12, 8, 12]]}
    return {
        "categories": categories,
        "images": [{"id": n, "file_name": file} for n, file in enumerate(files)],
        "annotations": [{"image_id": n, **half} for n in range(len(files))],
    }


def test_roboflow_masks(shop):
    for split in ("train", "valid", "test"):
        shop.write(f"{split}/a_jpg.rf.3f2.jpg", shop.image())
        shop.write(f"{split}/a_jpg.rf.3f2_mask.png", shop.stripes([0, 1]))
        shop.write(f"{split}/_classes.csv", "Pixel Value, Class\n0, background\n1, crack")
    splits = {"train": 1, "validation": 1, "test": 1}
    assert_read_as(shop, ("background", "crack"), [0, 1], splits)


def test_roboflow_coco_lists_the_project_as_a_category(shop):
    categories = [
        {"id": 0, "name": "Crack", "supercategory": "none"},
        {"id": 1, "name": "crack", "supercategory": "Crack"},
    ]
    for split in ("train", "valid"):
        shop.write(f"{split}/a.jpg", shop.image())
        shop.write(f"{split}/_annotations.coco.json", coco(categories, "a.jpg"))
    assert_read_as(shop, ("_background_", "crack"), [0, 1], {"train": 1, "validation": 1})


def test_coco_finds_repeated_and_accented_names(shop):
    for name in ("seq1/0.jpg", "seq2/0.jpg", "seq2/cafe\u0301.jpg"):
        shop.write(f"images/default/{name}", shop.image())
    files = ("seq2/0.jpg", "C:\\data\\seq1\\0.jpg", "caf\u00e9.jpg")
    shop.write("annotations/instances_default.json", coco([{"id": 1, "name": "car"}], *files))
    assert_read_as(shop, ("_background_", "car"), [0, 1], {"all": 3})
    assert shop.read().examples.names[:2] == ["default/seq2/0", "default/seq1/0"]


def test_every_cvat_task_is_read(shop):
    for task in ("task1", "task2"):
        shop.write(f"{task}/JPEGImages/a.jpg", shop.image())
        shop.write(f"{task}/SegmentationClass/a.png", shop.stripes([GREEN, BLACK]))
        shop.write(f"{task}/SegmentationObject/a.png", shop.stripes([RED, BLACK]))
        shop.write(f"{task}/ImageSets/Segmentation/default.txt", "a\n")
        rows = ("background:0,0,0::", "car:200,0,0::", "person:0,200,0:head,hand:walking")
        shop.write(f"{task}/labelmap.txt", "\n".join(("# label:color_rgb:parts:actions", *rows)))
    assert_read_as(shop, ("background", "car", "person"), [2, 0], {"all": 2})


def test_supervisely_masks(shop):
    shop.write("meta.json", {"classes": [{"title": "dog", "shape": "bitmap"}]})
    shop.write("ds/img/a.jpg", shop.image())
    shop.write("ds/ann/a.jpg.json", {"size": {"height": 12, "width": 16}, "objects": []})
    with pytest.raises(UserError, match=r"a\.jpg\.json.*Export the labels as PNG masks"):
        shop.train()
    shop.write("obj_class_to_machine_color.json", {"dog": [2, 2, 2], "cat": [1, 1, 1]})
    shop.write("ds/masks_machine/a.png", shop.stripes([BLACK, (1, 1, 1), (2, 2, 2)]))
    shop.write("ds/masks_human/a.png", shop.image((12, 32)))
    shop.write("ds/masks_instances/a/dog_0.png", shop.stripes([0, 255]))
    assert_read_as(shop, ("_background_", "dog", "cat"), [0, 2, 1], {"all": 1})


def test_ade20k_leaves_zero_unlabelled(shop):
    rows = ("Idx\tRatio\tTrain\tVal\tName", "1\t0.2\t9\t1\twall", "2\t0.1\t6\t1\tbuilding, edifice")
    shop.write("ADE/objectInfo150.txt", "\n".join(rows))
    for split in ("training", "validation"):
        shop.write(f"ADE/images/{split}/ADE_1.jpg", shop.image())
        shop.write(f"ADE/annotations/{split}/ADE_1.png", shop.stripes([0, 1, 2]))
    splits = {"train": 1, "validation": 1}
    assert_read_as(shop, ("wall", "building, edifice"), [IGNORE, 0, 1], splits)


def test_drive_is_not_trained_on_its_field_of_view(shop):
    shop.write("training/images/21_training.tif", shop.image())
    shop.write("training/1st_manual/21_manual1.gif", shop.stripes([0, 255]))
    shop.write("training/mask/21_training_mask.gif", shop.stripes([255, 255, 0]))
    with pytest.raises(UserError, match=r"21_manual1\.gif.*data\.masks"):
        shop.train()
    classes = ("background", "foreground")
    assert_read_as(shop, classes, [0, 1], {"train": 1}, masks="{split}/1st_manual")


def test_coloured_copies_of_masks_are_passed_over(shop):
    shop.write("dataset/original_images/000.jpg", shop.image())
    shop.write("dataset/label_images_semantic/000.png", shop.stripes([0, 1]))
    shop.write("RGB_color_image_masks/RGB_color_image_masks/000.png", shop.stripes([RED, GREEN]))
    shop.write("class_dict_seg.csv", "name, r, g, b\nunlabeled, 0, 0, 0\ngrass, 0, 200, 0")
    assert_read_as(shop, ("unlabeled", "grass"), [0, 1], {"all": 1})


def test_odgt_with_an_object_on_each_line(shop):
    entries = [{"fpath_img": f"images/{n}.png", "fpath_segm": f"masks\\{n}.png"} for n in range(2)]
    shop.pairs(*[shop.stripes([1, 14])] * 2)
    shop.write("test.odgt", "\n".join(map(json.dumps, entries)))
    assert [example.mask[0, [0, -1]].tolist() for example in shop.read().examples] == [
        [0, ANOMALY]
    ] * 2
    shop.assert_survives_conversion()


@pytest.mark.parametrize(
    ("name", "message"),
    [("train/labels/a.txt", "YOLO"), ("annotations.xml", "CVAT"), ("notes.txt", r"data\.masks")],
)
def test_labels_that_are_not_read_are_named(shop, name, message):
    shop.write("train/images/a.jpg", shop.image())
    shop.write(name, "0 0.1 0.1 0.5 0.1 0.5 0.5")
    with pytest.raises(UserError, match=message):
        shop.train()


def test_an_archive_must_be_unpacked(shop):
    with pytest.raises(UserError, match="Unpack it"):
        jaxseg.inspect(shop.write("archive.zip", b"PK\3\4"))
    with pytest.raises(UserError, match="Pass the data set's folder"):
        jaxseg.inspect(shop.write("train.csv", "id,rle"))


def test_cityscapes_test_masks_are_no_labels(shop):
    for split, city in {"train": "aachen", "val": "lindau", "test": "bonn"}.items():
        name = f"{split}/{city}/{city}_000000_000019"
        shop.write(f"leftImg8bit_trainvaltest/leftImg8bit/{name}_leftImg8bit.png", shop.image())
        for kind, values in {"labelIds": [1, 7, 26], "color": [RED], "instanceIds": [9]}.items():
            shop.write(f"gtFine_trainvaltest/gtFine/{name}_gtFine_{kind}.png", shop.stripes(values))
    splits = {"train": 1, "validation": 1}
    assert_read_as(shop, standard_classes.CITYSCAPES.names, [IGNORE, 0, 13], splits)
