import numpy as np
import pytest
from PIL import Image

from jaxseg.clustering import ClusterConfig, merging, segment
from jaxseg.errors import UserError

CLASSES = ("background", "rover", "shadow")


def settings(**changes):
    return ClusterConfig(**{"k": 6, "max_k": 6, "classes": CLASSES} | changes)


def worst_iou(mask, truth):
    pairs = [(mask == c, truth == c) for c in np.union1d(mask, truth)]
    return min((one & other).sum() / (one | other).sum() for one, other in pairs)


@pytest.mark.parametrize(
    ("variation", "gains"),
    [
        ({}, 1),
        ({}, 0.4),
        ({}, (0.85, 1, 1.2)),
        ({"shadow": False}, 1),
        ({"ground": (135, 100, 78)}, 1),
        ({"width": 170}, 1),
    ],
)
def test_the_automatic_rule(scene, variation, gains):
    image, truth = scene(**variation)
    result = segment((image * gains).astype(np.uint8), settings())
    assert worst_iou(result.mask, truth) > 0.93
    np.testing.assert_array_equal(result.foreground, result.mask == 1)


def test_ids_follow_the_names(scene):
    image, truth = scene()
    swapped = segment(image, settings(classes=("soil", "Shadow", "arm"))).mask
    assert worst_iou(swapped, np.array([0, 2, 1])[truth]) > 0.93
    assert worst_iou(segment(image, settings(classes=("soil", "arm"))).mask, truth % 2) > 0.93


def test_a_bright_object_on_grey_ground():
    image = np.random.default_rng(0).integers(55, 65, (100, 100, 3), np.uint8)
    truth = np.hypot(*np.mgrid[-50:50, -50:50]) < 32
    image[truth] += np.uint8([180, 0, 0])
    assert worst_iou(segment(image, settings()).mask, truth) > 0.95


def test_many_bands_with_no_data(scene):
    image, truth = scene()
    raster = np.dstack([image, image[..., 0]]) * np.float32([10, 20, 5, 300])
    raster[:, 190:] = np.nan
    result = segment(raster, settings())
    assert (result.mask[:, 190:] == -1).all()
    assert worst_iou(result.mask[:, :190], truth[:, :190]) > 0.93
    with pytest.raises(UserError, match="three bands"):
        segment(raster, settings(space="hsv"))


@pytest.mark.parametrize("shape", [(1, 1, 3), (20, 30, 3)])
@pytest.mark.parametrize("value", [0, 90])
def test_one_colour_is_one_cluster_of_background(shape, value):
    result = segment(np.full(shape, value, np.uint8), settings(k="auto"), with_gap=True)
    assert result.config.k == 1
    assert not result.mask.any()
    assert np.isfinite(result.gap.gaps).all()


def test_each_of_a_few_colours_is_one_cluster():
    stripes = np.repeat([0, 1, 2, 0], [9, 8, 7, 6])[None].repeat(20, 0)
    image = np.uint8([[200, 0, 0], [0, 0, 0], [9, 9, 200]])[stripes]
    np.testing.assert_array_equal(segment(image, settings(classes=())).mask, stripes)


def test_merging_by_lists(scene):
    image, truth = scene()
    clusters = segment(image, settings(classes=())).mask
    best = [np.bincount(truth[clusters == number]).argmax() for number in range(6)]
    merge = {CLASSES[c]: [n for n in range(6) if best[n] == c] for c in (1, 2)}
    result = segment(image, settings(classes=(), postprocess="none"), merge=merge)
    assert result.config.classes == CLASSES
    np.testing.assert_array_equal(result.mask, np.array(best)[clusters])
    with pytest.raises(UserError, match="no cluster 6"):
        segment(image, settings(), merge={"rover": [6]})


def test_merging_by_clicks_and_scribbles(scene):
    image, truth = scene()
    points = {"background": [(150, 60)], "rover": [[(55, 5), (55, 80)]], "shadow": [(70, 120)]}
    clicked = segment(image, settings(), points=points).mask
    assert worst_iou(clicked, truth) > 0.85
    scribbles = np.full(truth.shape, 255)
    scribbles[60, 150], scribbles[5:81, 55], scribbles[120, 70] = 0, 1, 2
    np.testing.assert_array_equal(segment(image, settings(), scribbles=scribbles).mask, clicked)
    with pytest.raises(UserError, match="outside the 200×150"):
        segment(image, settings(), points={"rover": [(200, 3)]})


def test_a_cluster_with_marks_of_two_classes_is_divided():
    marks = np.uint8([[0, 255, 255, 255, 255, 1]])
    mask = merging.by_marks(np.zeros((1, 6), int), np.zeros((1, 5)), marks, CLASSES)
    assert mask.tolist() == [[0, 0, 0, 1, 1, 1]]


def test_the_rover_pictures(real_data):
    for path in sorted((real_data / "rover/images").iterdir()):
        truth = np.array(Image.open(real_data / f"rover/masks/{path.stem}.png"))
        image = np.array(Image.open(path).convert("RGB"))
        assert worst_iou(segment(image, ClusterConfig(classes=CLASSES)).mask, truth) > 0.9
