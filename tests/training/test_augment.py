import functools

import jax
import numpy as np
import pytest
import torch
from scipy import ndimage
from torchvision.transforms import functional

from jaxseg import sharding
from jaxseg.config import AugmentConfig
from jaxseg.data import IGNORE, Example, Schema
from jaxseg.data.augment import augment, draw
from jaxseg.data.batches import Batches

SCHEMA = Schema(classes=tuple("abcdefgh"), mean=(0, 0, 0), std=(1, 1, 1))
SIZES = np.array([(40, 60), (60, 33), (12, 20), (60, 60)])
CROP = 24
apply = jax.jit(functools.partial(augment, crop=CROP, mean=np.zeros(3), std=np.ones(3)))


def canvases(rng):
    """Labels are 0, 3 or 7, so a blend shows. Padding holds values that no frame does."""
    images = np.full((len(SIZES), 60, 60, 3), 255, np.uint8)
    masks = np.full(images.shape[:3], 5, np.int8)
    for image, mask, (height, width) in zip(images, masks, SIZES, strict=True):
        image[:height, :width] = rng.integers(60, 160, (height, width, 3))
        mask[:height, :width] = rng.choice([0, 3, 7], (height, width))
    return images, masks


@pytest.mark.parametrize("seed", range(5))
def test_resampling_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    images, masks = canvases(rng)
    config = AugmentConfig(scale=(0.5, 2), rotation=40, shift=0.3, vertical_flip=True)
    drawn = draw(config, rng, SIZES, CROP, SCHEMA)
    pixels, labels = map(np.asarray, apply(images, masks, drawn))
    offsets = np.indices((CROP, CROP)) - (CROP - 1) / 2
    for row, (height, width) in enumerate(SIZES):
        places = np.tensordot(drawn.affine[row], [*offsets, np.ones((CROP, CROP))], 1)
        inside = (places >= 0).all(0) & (places[0] < height) & (places[1] < width)
        sample = functools.partial(
            ndimage.map_coordinates, coordinates=places - 0.5, mode="nearest"
        )
        red = sample(np.float64(images[row, :height, :width, 0]), order=1)
        np.testing.assert_allclose(pixels[row, ..., 0], red * inside, atol=0.02)
        nearest = sample(masks[row, :height, :width], order=0)
        np.testing.assert_array_equal(labels[row], np.where(inside, nearest, IGNORE))


def test_windows_zoom_both_ways_and_stay_inside_their_frames():
    sizes = np.tile([(40, 60)], (500, 1))
    affine = draw(
        AugmentConfig(scale=(0.5, 2)), np.random.default_rng(0), sizes, CROP, SCHEMA
    ).affine
    sides = abs(affine[:, 0, :1]) * CROP
    assert (sides.min(), sides.max()) == pytest.approx((12, 40))
    assert (affine[..., 2] - sides / 2 > -1e-4).all()
    assert (affine[..., 2] + sides / 2 < sizes + 1e-4).all()
    assert 200 < (affine[:, 1, 1] < 0).sum() < 300
    assert (affine[:, 0, 0] > 0).all()


def test_a_frame_smaller_than_the_crop_is_padded_and_kept_sharp():
    rng = np.random.default_rng(0)
    images, masks = canvases(rng)
    config = AugmentConfig(scale=(1, 1), horizontal_flip=False)
    pixels, labels = map(np.asarray, apply(images, masks, draw(config, rng, SIZES, CROP, SCHEMA)))
    np.testing.assert_array_equal(labels[2][labels[2] >= 0], masks[2, :12, :20].ravel())
    np.testing.assert_allclose(pixels[2][labels[2] >= 0], images[2, :12, :20].reshape(-1, 3), 1e-5)


@pytest.mark.parametrize(
    ("place", "reference"),
    list(
        enumerate(
            (functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation)
        )
    ),
)
def test_colour_jitter_matches_torchvision(place, reference):
    images, masks = canvases(np.random.default_rng(0))

    def jittered(amounts):
        drawn = draw(AugmentConfig(colour=amounts), np.random.default_rng(1), SIZES, CROP, SCHEMA)
        return torch.tensor(np.array(apply(images, masks, drawn)[0][3])).movedim(-1, 0) / 255

    before, after = jittered((0, 0, 0, 0)), jittered(tuple(0.5 * np.eye(4)[place]))
    zero = reference(before, 0)
    factor = float(((after - zero) * (before - zero)).sum() / ((before - zero) ** 2).sum())
    assert 0.005 < abs(factor - 1) <= 0.5
    np.testing.assert_allclose(after, reference(before, factor), atol=1e-3)


def test_copy_paste_moves_pixels_with_their_labels():
    masks = np.random.default_rng(0).integers(0, 8, (4, 60, 60), np.int8)
    masks[1] = 0
    images = np.repeat(masks[..., None] * 20, 3, axis=-1).astype(np.uint8)
    config = AugmentConfig(scale=(1, 1), copy_paste=1)
    drawn = draw(config, np.random.default_rng(0), np.full((4, 2), 60), CROP, SCHEMA)
    pixels, labels = map(np.asarray, apply(images, masks, drawn))
    np.testing.assert_allclose(pixels[..., 0], labels * 20, atol=1e-3)
    assert set(labels[1].ravel()) == {0, *np.flatnonzero(drawn.pasted[1])} != {0}


class Numbered(list):
    def __init__(self):
        self.sizes = [(20 + index, 30) for index in range(6)]
        for index, size in enumerate(self.sizes):
            self.append(Example("", np.full((*size, 3), index, np.uint8), np.full(size, index)))


def batches(first, stop, *, device_bytes, seed=0):
    settings = {"size": 4, "crop": CROP, "seed": seed}
    source = Batches(Numbered(), SCHEMA, AugmentConfig(), sharding.make_mesh(), **settings)
    source.keep_on_devices(device_bytes)
    assert source.resident == (device_bytes > 0)
    return jax.device_get(list(source.between(first, stop)))


def test_resident_and_streamed_batches_are_the_same_from_any_start():
    resident, streamed = batches(0, 6, device_bytes=1e9), batches(2, 6, device_bytes=0)
    jax.tree.map(np.testing.assert_array_equal, resident[2:], streamed)


def test_pixels_without_data_take_the_mean_as_in_prediction():
    examples, valid = Numbered(), np.arange(600).reshape(20, 30) > 40
    examples[0] = Example("", np.zeros((20, 30, 3), np.uint8), np.where(valid, 0, IGNORE), valid)
    schema = Schema(classes=SCHEMA.classes, mean=(7, 8, 9), std=(1, 1, 1))
    settings = {"size": 6, "crop": CROP, "seed": 0}
    source = Batches(examples, schema, AugmentConfig(), sharding.make_mesh(), **settings)
    ((images, masks, _),) = jax.device_get(list(source.between(0, 1)))
    assert images[masks == IGNORE].tolist() == [[7, 8, 9]] * 41


def test_each_epoch_holds_each_example_once_in_an_order_that_the_seed_decides():
    def order(seed):
        found = batches(0, 6, device_bytes=0, seed=seed)
        return np.concatenate([batch.masks[:, 0, 0] for batch in found]).reshape(4, 6)

    assert (np.sort(order(0)) == np.arange(6)).all()
    assert len({tuple(epoch) for epoch in (*order(0), *order(1))}) == 8
