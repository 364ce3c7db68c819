import collections
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxseg import data
from jaxseg.config import DataConfig
from jaxseg.data import decoding
from jaxseg.errors import UserError


@pytest.fixture
def decoded(monkeypatch):
    """How often each image was decoded."""
    counts, read = collections.Counter(), decoding.read_pixels
    monkeypatch.setattr(
        decoding, "read_pixels", lambda file, *rest: counts.update([file]) or read(file, *rest)
    )
    return counts


@pytest.mark.parametrize("cache_gb", [None, 4e-6, 0])
def test_each_file_is_decoded_once_in_memory_or_on_disk(shop, decoded, cache_gb):
    shop.pairs(*[shop.stripes([0, 1])] * 20)
    prepared = shop.train(cache_gb=cache_gb)
    examples = [*prepared.train, *prepared.validation, *prepared.train]
    assert list(decoded.values()) == [1] * 20
    for example in examples:
        original = data.read_image(shop.root / f"images/{example.name}.png")
        np.testing.assert_array_equal(example.image, original.image)
        np.testing.assert_array_equal(example.mask, shop.stripes([0, 1]))


def test_the_fingerprint_follows_content_alone(shop):
    shop.pairs(*[shop.stripes([0, 1])] * 3, folder="a")
    shutil.copytree(shop.root / "a", shop.root / "b", copy_function=shutil.copy)
    before = shop.train("a").fingerprint
    assert shop.train("b").fingerprint == before
    shop.write("b/masks/1.png", shop.stripes([1, 0]))
    shop.write("a/images/1.png", shop.image())
    assert len({before, shop.train("a").fingerprint, shop.train("b").fingerprint}) == 3


@pytest.mark.parametrize(
    ("size", "suffix", "resize"),
    [
        ((30, 40), "png", 40),
        ((60, 80), "png", 48),
        ((40, 40), "png", None),
        ((80, 80), "png", 48),
        ((60, 80), "tif", None),
    ],
)
def test_the_working_resolution_comes_from_the_data(shop, size, suffix, resize):
    for name in "ab":
        shop.write(f"images/{name}.{suffix}", shop.image(size))
        shop.write(f"masks/{name}.png", shop.stripes([0, 1], size))
    prepared = shop.train(longest_side=48)
    assert prepared.schema.resize == resize
    assert (
        prepared.train[0].mask.shape == prepared.train.sizes[0] == data.working_size(size, resize)
    )
    assert prepared.validation[0].mask.shape == size


def test_evaluation_takes_what_the_run_did_not_train_on(shop):
    shop.pairs(*[shop.stripes([0, 1])] * 10)
    prepared = shop.train(validation_share=0.3)
    assert (
        prepared.validation.names != shop.train(validation_share=0.3, split_seed=1).validation.names
    )
    read = data.open_for_evaluation(shop.config(), prepared.schema, trained_on=prepared.trained_on)
    assert read.examples.names == prepared.validation.names and len(read.examples) == 3
    everything = shop.train(validation_share=0)
    with pytest.raises(UserError, match="split=all"):
        data.open_for_evaluation(shop.config(), everything.schema, trained_on=everything.trained_on)


def test_duplicates_are_left_out_of_validation(shop, caplog):
    for split in ("train", "val"):
        shop.pairs(*[shop.stripes([0, 1])] * 2, folder=split)
    shutil.copy(shop.root / "train/images/1.png", shop.root / "val/images/0.png")
    assert shop.train().validation.names == ["1"]
    assert "val/images/0.png" in caplog.text


def test_hosts_share_the_checks_and_agree(shop, decoded):
    shop.pairs(*[shop.stripes([0, 1])] * 6, shop.stripes([0, 1, 2]))
    barrier, posted = threading.Barrier(2, timeout=30), {}

    def host(index):
        def gather(content):
            posted[index] = content
            barrier.wait()
            shares = [posted[0], posted[1]]
            barrier.wait()
            return shares

        return data.prepare_training(shop.config(), longest_side=8, share=(index, 2), gather=gather)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(host, range(2)))
    assert list(decoded.values()) == [1] * 7
    alone = shop.train(longest_side=8)
    for result in results:
        assert (result.schema, result.fingerprint) == (alone.schema, alone.fingerprint)
        np.testing.assert_array_equal(
            [e.image for e in result.train], [e.image for e in alone.train]
        )


def test_a_python_users_own_data(shop):
    import grain

    images, masks = (
        np.stack([shop.image() for _ in range(4)]),
        np.stack([shop.stripes([0, 1, 255])] * 4),
    )
    pairs = list(zip(images, masks, strict=True))
    records = grain.MapDataset.source(pairs).map(lambda pair: {"image": pair[0], "mask": pair[1]})
    for source in (
        (images, masks),
        pairs,
        records,
        {"train": pairs, "val": [(shop.image(), masks[0])]},
    ):
        config = DataConfig(validation_share=0)
        prepared = data.prepare_training(config, longest_side=64, source=source)
        np.testing.assert_array_equal([example.image for example in prepared.train], images)
        np.testing.assert_array_equal(prepared.train[0].mask, shop.stripes([0, 1, -1], dtype=int))


def test_a_test_image_is_left_out_of_validation(shop):
    for split in ("train", "val", "test"):
        shop.pairs(*[shop.stripes([0, 1])] * 2, folder=split)
    shutil.copy(shop.root / "test/images/1.png", shop.root / "val/images/0.png")
    prepared = shop.train()
    assert (prepared.validation.names, prepared.test.names) == (["1"], ["0", "1"])


def test_one_large_picture_is_validated_on_separate_blocks(shop):
    shop.pairs(shop.stripes([0, 1], (8, 2400)))
    prepared = shop.train()
    assert (prepared.train.sizes, prepared.validation.sizes) == ([(8, 600)] * 3, [(8, 600)])
