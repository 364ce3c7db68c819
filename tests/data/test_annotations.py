import base64
import contextlib
import copy
import json

import numpy as np
import pytest
from pycocotools import mask as coco

import jaxseg
from jaxseg.data import IGNORE
from jaxseg.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def shape(label, kind, *points, **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def labelme(*shapes, **more):
    return {
        "shapes": shapes,
        "imageHeight": 40,
        "imageWidth": 60,
        "imagePath": "..\\old\\x.jpg",
        **more,
    }


def every_shape(shop):
    patch = base64.b64encode(shop.png(np.eye(3, dtype=bool))).decode()
    return labelme(
        shape("a", "rectangle", (9, 4), (0, 0)),
        shape("b", "circle", (20, 8), (24, 8)),
        shape("c", "line", (30, 8), (40, 8)),
        shape("d", "linestrip", (50, 0), (50, 9), (50, 15)),
        shape("e", "point", (8, 20)),
        shape("f", "mask", (20, 20), (22, 22), mask=patch),
        shape("__ignore__", "polygon", (0, 35), (9, 35), (9, 39), (0, 39)),
        imageData=base64.b64encode(shop.png(shop.image((40, 60)))).decode(),
    )


def test_labelme_draws_every_shape_on_an_embedded_image(shop):
    shop.write("a.json", every_shape(shop))
    mask = shop.read().examples[0].mask
    assert mask[[2, 8, 8, 12, 20, 21, 37], [5, 20, 35, 50, 8, 21, 5]].tolist() == [
        1,
        2,
        3,
        4,
        5,
        6,
        IGNORE,
    ]
    assert [(mask == label).sum() for label in (1, 6, IGNORE)] == [50, 3, 50]
    shop.assert_survives_conversion()


def test_classes_keep_the_names_and_order_that_runs_store(shop, caplog):
    labels = (" zebra", "a b", "a\xa0b")
    shop.write("a.jpg", shop.image((40, 60)))
    shop.write("a.json", labelme(*(shape(label, "point", (9, 9)) for label in labels)))
    assert shop.read().schema.classes == ("_background_", "zebra", "a b", "a\xa0b")
    assert "no-break space" in caplog.text
    shop.assert_survives_conversion()
    assert shop.read(mask_values={"a\xa0b": "a b"}).schema.classes[1:] == ("zebra", "a b")


def test_labelme_case_clashes_and_unlabelled_images(shop):
    for name, label in {"a": "Car", "b": "car", "c": None}.items():
        shop.write(f"{name}.jpg", shop.image((40, 60)))
        if label:
            shop.write(f"{name}.json", labelme(shape(label, "rectangle", (0, 0), (9, 9))))
    with pytest.raises(UserError, match=r"a\.json.*differs only in case"):
        shop.train()
    prepared = shop.train(mask_values={"Car": "car"})
    assert (prepared.schema.classes, prepared.unlabelled.names) == (("_background_", "car"), ["c"])


def coco_file(shop, name):
    blob = np.asfortranarray(shop.random.random((40, 60)) < 0.2, np.uint8)
    compressed = coco.encode(blob)
    segmentations = [
        [[2, 2, 30.5, 4, 12, 33], [40, 5, 55, 5, 50, 20]],
        {"size": [40, 60], "counts": [100, 300, 2000]},
        {"size": [40, 60], "counts": [0, 50, 2300, 50]},
        {"size": [40, 60], "counts": [2400]},
        [[-9, -9, -5, -9, -5, -5], [50, 30, 70, 30, 70, 50, 50, 50]],
        {"size": [40, 60], "counts": compressed["counts"].decode()},
    ]
    return {
        "images": [{"id": 7, "file_name": name, "height": 40, "width": 60}],
        "categories": [{"id": 10 * n, "name": f"kind {n}"} for n in (3, 1, 2, 4, 5, 6)],
        "annotations": [
            {"id": n, "image_id": 7, "category_id": 10 * n, "segmentation": each}
            for n, each in enumerate(segmentations, 1)
        ],
    }


def test_coco_matches_pycocotools(shop):
    from pycocotools.coco import COCO

    for split in ("train", "val"):
        shop.write(f"{split}2017/a.jpg", shop.image((40, 60)))
        path = shop.write(f"annotations/instances_{split}2017.json", coco_file(shop, "a.jpg"))
        shop.write(f"annotations/captions_{split}2017.json", {"images": [], "annotations": []})
    reference, expected = COCO(path), np.zeros((40, 60))
    for annotation in reference.dataset["annotations"]:
        expected[reference.annToMask(annotation) > 0] = annotation["category_id"] // 10
    validation = shop.train().validation
    assert validation.paths == [(f"{shop.root}/val2017/a.jpg",)]
    np.testing.assert_array_equal(validation[0].mask, expected)
    np.testing.assert_array_equal(shop.read(path).examples[0].mask, expected)
    shop.assert_survives_conversion()


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("kind", ["labelme", "coco"])
def test_any_damage_gives_a_clear_error_or_a_mask(shop, kind):
    sound = json.loads(
        json.dumps(every_shape(shop) if kind == "labelme" else coco_file(shop, "a.jpg"))
    )
    if kind == "coco":
        shop.write("a.jpg", shop.image((40, 60)))
    junk = [None, -1, 1e30, float("nan"), "", "x", [], [[]], {}, True, 10**12]
    refused = 0
    for _ in range(200):
        content = copy.deepcopy(sound)
        options = list(places(content))
        node, key = options[shop.random.integers(len(options))]
        node[key] = junk[shop.random.integers(len(junk))]
        text = json.dumps(content)
        shop.write(
            "a.json",
            text[: shop.random.integers(len(text))] if shop.random.random() < 0.1 else text,
        )
        refused += 1
        with contextlib.suppress(UserError):
            assert shop.read().examples[0].mask.shape == (40, 60)
            refused -= 1
    assert refused > 80


def test_a_damaged_file_is_named_among_sound_ones(shop):
    shop.write("a.json", every_shape(shop))
    shop.write("b.json", json.dumps(every_shape(shop))[:99])
    assert [each.file for each in jaxseg.inspect(shop.root).problems] == [f"{shop.root}/b.json"]


@pytest.mark.parametrize(
    ("classes", "undrawn"), [(("clear", "cloud"), 0), (("sky", "cloud", "road"), IGNORE)]
)
def test_the_undrawn_rest_is_the_one_class_that_shapes_lack(shop, classes, undrawn):
    shop.pairs(shop.stripes([0, 1]), folder="a")
    shop.write("b/x.jpg", shop.image((40, 60)))
    shop.write("b/x.json", labelme(shape("cloud", "rectangle", (0, 0), (9, 9))))
    mask = shop.read("b", shop.train("a", classes=classes).schema).examples[0].mask
    assert (mask[0, 0], mask[-1, -1]) == (1, undrawn)
