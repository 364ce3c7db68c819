import dataclasses
import json

import numpy as np
import pytest
from scipy import ndimage, spatial

from jaxseg import postprocess
from jaxseg.errors import UserError
from jaxseg.postprocess import Step, apply, parse, to_text

EIGHT = np.ones((3, 3))
EVERY_STEP = "close:2 open:2 dilate:2 erode:2 fill_holes min_area:30 hull polygon:2 rectangle"


def field(seed, shape=(60, 70), smooth=2.0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), smooth)
    return noise / noise.std()


def blobs(seed, level=0.3):
    return (field(seed) > level).astype(np.uint8)


def disc(radius):
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return x**2 + y**2 <= radius**2


@pytest.mark.parametrize("radius", [1, 3, 13])
@pytest.mark.parametrize("level", [-2.2, 0.3, 2.2])
def test_morphology_matches_scipy(radius, level):
    mask = blobs(radius, level)

    def grow(region):
        return ndimage.binary_dilation(region, disc(radius))

    def shrink(region):
        return ndimage.binary_erosion(region, disc(radius), border_value=1)

    np.testing.assert_array_equal(apply(f"dilate:{radius}", mask), grow(mask))
    np.testing.assert_array_equal(apply(f"erode:{radius}", mask), shrink(mask))
    np.testing.assert_array_equal(apply(f"close:{radius}", mask), shrink(grow(mask)))
    np.testing.assert_array_equal(apply(f"open:{radius}", mask), grow(shrink(mask)))


@pytest.mark.parametrize("seed", range(3))
def test_holes_areas_and_rectangles_match_scipy(seed):
    mask = blobs(seed, -0.6)
    np.testing.assert_array_equal(apply("fill_holes", mask), ndimage.binary_fill_holes(mask))
    mask = blobs(seed, 0.8)
    numbers, _ = ndimage.label(mask, EIGHT)
    large = np.bincount(numbers.ravel())[numbers] >= 30
    np.testing.assert_array_equal(apply("min_area:30", mask), mask & large)
    boxes = np.zeros_like(mask)
    for box in ndimage.find_objects(numbers):
        boxes[box] = 1
    np.testing.assert_array_equal(apply("rectangle", mask), boxes)


def test_only_small_holes_are_filled_when_a_size_is_given():
    mask = np.ones((9, 12), np.uint8)
    mask[2, 2] = mask[4:7, 5:8] = 0
    assert (apply("fill_holes:8", mask) == 0).sum() == 9


@pytest.mark.parametrize("seed", range(3))
def test_two_thresholds_keep_what_connects_to_a_sure_pixel(seed):
    cloud = 0.4 + 0.12 * field(seed)
    probabilities = np.stack([1 - cloud, cloud], -1)
    mask = probabilities.argmax(-1)
    expected = ndimage.binary_propagation(cloud > 0.6, EIGHT, cloud > 0.4)
    assert 0 < expected.sum() < (cloud > 0.4).sum()
    np.testing.assert_array_equal(apply("threshold:0.4:0.6", mask, probabilities), expected)
    np.testing.assert_array_equal(apply("threshold:0.3", mask, probabilities), cloud > 0.3)


def test_a_class_under_its_threshold_gives_way_to_the_next():
    probabilities = np.array([[[0.1, 0.3, 0.6], [0.1, 0.1, 0.8]]])
    assert apply("threshold:0.7@2", np.full((1, 2), 2), probabilities).tolist() == [[1, 2]]


def test_hull_matches_qhull_to_within_a_pixel():
    mask = np.zeros((40, 40), np.uint8)
    mask[5:35, 5:10] = mask[25:30, 5:33] = 1
    planes = spatial.ConvexHull(np.argwhere(mask)).equations
    outside = (np.indices(mask.shape).transpose(1, 2, 0) @ planes[:, :2].T + planes[:, 2]).max(-1)
    hull = apply("hull", mask)
    assert hull[outside < 1e-6].all()
    assert not hull[outside > 1].any()


def test_polygon_drops_bumps_and_keeps_holes():
    frame = np.zeros((40, 40), np.uint8)
    frame[5:35, 5:35] = 1
    frame[14:26, 14:26] = 0
    bumpy = frame.copy()
    bumpy[4, 20] = 1
    result = apply("polygon:2", bumpy)
    assert result[4, 20] == result[20, 20] == 0
    assert (result != frame).mean() < 0.02


def test_rotated_rectangle_follows_the_region():
    y, x = np.mgrid[-30:31, -30:31]
    bar = ((abs(x + y) <= 30) & (abs(x - y) <= 8)).astype(np.uint8)
    notched = bar & ~((abs(x + y) < 6) & (x > y))
    assert (apply("rotated_rectangle", notched) != bar).sum() < 0.1 * bar.sum()


def test_with_many_classes_specks_join_their_surroundings_and_thin_things_survive():
    mask = np.zeros((30, 30), np.uint8)
    mask[10:] = 1
    mask[5:25, 15] = 2
    clean = mask.copy()
    mask[20, 5] = 3
    np.testing.assert_array_equal(apply("min_area:5", mask), clean)
    np.testing.assert_array_equal(apply("close:2", clean), clean)
    assert apply("fill_holes", mask)[20, 5] == 3
    assert apply("fill_holes@1", mask)[20, 5] == 1
    assert apply("min_area:5@2", mask)[20, 5] == 3


@pytest.mark.parametrize("step", [*EVERY_STEP.split(), "threshold:0.3:0.4", "open:20@0"])
def test_no_data_is_left_alone(step):
    probabilities = np.stack([field(seed) for seed in range(4)], -1) / 8 + 0.25
    mask = probabilities.argmax(-1).astype(np.uint8)
    mask[field(9) > 1] = 255
    before = mask.copy()
    result = apply(step, mask, probabilities)
    np.testing.assert_array_equal(result == 255, mask == 255)
    np.testing.assert_array_equal(mask, before)
    assert result.dtype == mask.dtype
    assert not apply(step, np.zeros((3, 4), np.uint8), np.eye(4)[np.zeros((3, 4), int)]).any()
    assert (apply(step, np.full_like(mask, 255), probabilities) == 255).all()


@pytest.mark.parametrize("step", ["close:2", "open:2", "dilate:2", "fill_holes", "min_area:30"])
def test_no_data_acts_like_the_edge_of_the_picture(step):
    mask = blobs(0)
    padded = np.pad(mask, 4, constant_values=255)
    np.testing.assert_array_equal(apply(step, padded)[4:-4, 4:-4], apply(step, mask))


def test_steps_survive_text_and_json():
    steps = parse("threshold:0.4:0.6, close:3,min_area:150@car+1,hull", ["road", "sky", "car"])
    assert to_text(steps) == "threshold:0.4:0.6,close:3,min_area:150@2+1,hull"
    assert parse(to_text(steps)) == steps
    stored = json.dumps([dataclasses.asdict(step) for step in steps])
    assert tuple(Step(**fields) for fields in json.loads(stored)) == steps
    assert parse(to_text(())) == ()
    assert postprocess.needs_probabilities(steps)
    assert not postprocess.needs_probabilities(steps[1:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clsoe:3", "Did you mean 'close'"),
        ("close", "close:RADIUS"),
        ("close:-1", "close:RADIUS"),
        ("close:nan", "close:RADIUS"),
        ("close:big", "takes numbers"),
        ("threshold:0.6:0.4", "LOW <= HIGH"),
        ("hull,threshold:0.5", "first step"),
        ("hull@cat", "Did you mean 'car'"),
        ("hull@2", "Unknown class"),
    ],
)
def test_mistakes_name_the_fix(text, message):
    with pytest.raises(UserError, match=message):
        parse(text, ["road", "car"])
