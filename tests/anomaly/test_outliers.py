import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image

from jaxseg.config import AugmentConfig
from jaxseg.data import augment, outliers
from jaxseg.data.example import ANOMALY, OUTLIER, Schema
from jaxseg.errors import UserError
from jaxseg.training.losses import LossSettings, outlier_loss, total_loss

PHOTOS = Schema(classes=("a", "b"), mean=(0.0,) * 3, std=(1.0,) * 3)
CROP = 48
RED = (250, 0, 0)


@functools.partial(jax.jit, static_argnames="bands")
def apply(images, masks, drawn, bands=3):
    return augment.augment(
        images, masks, drawn, crop=CROP, mean=np.zeros(bands), std=np.ones(bands)
    )


def pasted(stock, count=32, **settings):
    """Black images whose left half is a held-out class."""
    images, masks = (
        np.zeros((count, CROP, CROP, 3), np.uint8),
        np.ones((count, CROP, CROP), np.int8),
    )
    masks[:, :, : CROP // 2] = ANOMALY
    config = AugmentConfig(scale=(1, 1), horizontal_flip=False, **settings)
    sizes = np.full((count, 2), CROP)
    drawn = augment.draw(config, np.random.default_rng(0), sizes, CROP, PHOTOS, stock)
    return (*map(np.asarray, apply(images, masks, drawn)), masks)


@pytest.fixture
def cut_outs(tmp_path):
    """A red disc on a transparent green ground."""
    y, x = np.mgrid[-40:40, -60:60]
    picture = np.where((np.hypot(y, x) < 30)[..., None], (*RED, 255), (0, 255, 0, 0))
    Image.fromarray(picture.astype(np.uint8)).save(tmp_path / "disc.png")
    return tmp_path


def test_only_pasted_pixels_are_outliers_and_held_out_ones_never(cut_outs):
    images, labels, before = pasted(outliers.make_stock(str(cut_outs), PHOTOS, 0))
    foreign = labels == OUTLIER
    assert 8 < foreign.any((1, 2)).sum() < 24
    np.testing.assert_allclose(images[foreign], np.tile(RED, (foreign.sum(), 1)), atol=0.01)
    assert not images[~foreign].any()
    np.testing.assert_array_equal(labels[~foreign], before[~foreign])


def test_size_and_chance_are_obeyed_without_compiling_again(cut_outs):
    stock = outliers.make_stock(str(cut_outs), PHOTOS, 0)
    assert OUTLIER not in pasted(stock, outlier_chance=0)[1]
    compiled = apply._cache_size()
    areas = (pasted(stock, outlier_chance=1, outlier_size=(0.5, 0.5))[1] == OUTLIER).sum((1, 2))
    assert areas.all()
    assert areas.max() == pytest.approx(np.pi * (CROP / 4) ** 2, rel=0.05)
    assert apply._cache_size() == compiled


def test_shapes_are_cut_from_pictures_with_no_transparency(tmp_path):
    Image.new("RGB", (50, 30), RED).save(tmp_path / "wall.png")
    stock = outliers.make_stock(str(tmp_path), PHOTOS, 0)
    assert (stock.pixels == RED).all()
    assert len(np.unique(stock.outlines.sum((1, 2)))) > 100


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_generated_objects_lie_in_the_range_of_the_data(dtype):
    bands = tuple("abcde")
    schema = Schema(classes=("a", "b"), bands=bands, dtype=dtype, mean=(900,) * 5, std=(100,) * 5)
    pixels, outlines = outliers.make_stock("shapes", schema, 0)
    assert (pixels.dtype, pixels.shape[-1]) == (dtype, 5)
    assert 650 <= pixels.min() < 700 and 1100 < pixels.max() <= 1150
    assert outlines.any((1, 2)).all()


def test_the_data_set_and_a_missing_folder_are_refused(cut_outs):
    split = SimpleNamespace(paths=[(str(cut_outs / "disc.png"),)])
    with pytest.raises(UserError, match=r"disc\.png.*in the data set"):
        outliers.make_stock(str(cut_outs), PHOTOS, 0, [None, split])
    with pytest.raises(UserError, match=r"augment\.outliers.*`shapes`"):
        outliers.make_stock("shape", PHOTOS, 0)


def test_the_loss_matches_pytorch_ood_and_spares_held_out_pixels():
    torch = pytest.importorskip("torch")
    losses = pytest.importorskip("pytorch_ood.loss")
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2, 6, 7, 4)).astype(np.float32)
    labels = rng.choice([0, 3, ANOMALY, OUTLIER], (2, 6, 7))
    settings = LossSettings(np.ones(4), 0.0, 2.0, outlier_weight=1.0)
    pixels = torch.tensor(logits[labels == OUTLIER])
    expected = losses.EntropicOpenSetLoss()(pixels, torch.full((len(pixels),), -1)) - np.log(4)
    level, softplus = torch.tensor(logits).logsumexp(-1), torch.nn.functional.softplus
    expected += softplus(level[labels == OUTLIER]).mean() + softplus(-level[labels >= 0]).mean()
    assert jax.jit(outlier_loss)(logits, labels, settings) == pytest.approx(expected.item(), 1e-5)

    def both(z):
        return total_loss(["cross_entropy"], z, labels, settings) + outlier_loss(
            z, labels, settings
        )

    moved = np.asarray(jax.jit(jax.grad(both))(logits)).any(-1)
    np.testing.assert_array_equal(moved, labels != ANOMALY)
