"""Data that version 0.1.0 converted must open, whole, in every later version.

released.zip holds what that version's `convert` made of `source()`. Never write it again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxseg import data
from jaxseg.config import DataConfig

CLASSES = ("grass", "lane, é", "dog")
SPLITS = {"train": (0, 1), "validation": (2,), "test": (3,), "unlabelled": (4,)}
FINGERPRINTS = {
    "photos": "50ad35ff6da669e6f0e753f20194302d",
    "rasters": "160d5812037aa5b67864f03b0f5a38ca",
}
"""What a run stores of each set. With another value, it would refuse to resume."""


def image(kind, number):
    values = np.arange(4 * 6 * 5).reshape(4, 6, 5) + 30 * number
    if kind == "photos":
        return values[..., :3].astype(np.uint8)
    return np.where(values == values.min(), np.nan, values / 4).astype(np.float32)


def mask(number):
    return (np.arange(4 * 6).reshape(4, 6) // 3 + number) % 4 - 1


def source(kind):
    return {
        split: [image(kind, n) if split == "unlabelled" else (image(kind, n), mask(n)) for n in ns]
        for split, ns in SPLITS.items()
    }


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released.zip"), folder)
    return folder


@pytest.mark.parametrize("form", ["folder", "tfrecord", "array_record"])
@pytest.mark.parametrize("kind", ["photos", "rasters"])
def test_converted_data_opens_whole(released, kind, form):
    config = DataConfig(path=str(released / kind / form))
    opened = data.prepare_training(config, longest_side=64)
    # The photos were converted with `dog` as an anomaly class.
    assert opened.schema.classes == (CLASSES[:2] if kind == "photos" else CLASSES)
    assert opened.fingerprint == FINGERPRINTS[kind]
    for split, numbers in SPLITS.items():
        examples = getattr(opened, split)
        names = [name.removeprefix("unlabelled/") for name in examples.names]
        assert names == [f"{place:06d}" for place in range(len(numbers))]
        for example, number in zip(examples, numbers, strict=True):
            pixels, labels = image(kind, number), mask(number)
            if kind == "photos":
                labels[labels == 2] = data.ANOMALY
            else:
                assert np.argwhere(~example.valid).tolist() == [[0, 0]]
                pixels[0, 0], labels[0, 0] = 0, data.IGNORE
            np.testing.assert_array_equal(example.image, pixels, strict=True)
            np.testing.assert_array_equal(example.mask, None if split == "unlabelled" else labels)
