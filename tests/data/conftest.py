import io
import json

import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg import data
from jaxseg.config import DataConfig


class Workshop:
    """Writes small data sets below one folder, and reads them back."""

    def __init__(self, root):
        self.root = root
        self.random = np.random.default_rng(0)

    def image(self, size=(12, 16), bands=3, dtype=np.uint8):
        return self.random.integers(1, np.iinfo(dtype).max, (*size, bands)).astype(dtype)

    def stripes(self, values, size=(12, 16), dtype=np.uint8):
        """Upright stripes of the values, or colours."""
        row = np.array(values, dtype)[np.arange(size[1]) * len(values) // size[1]]
        return np.repeat(row[None], size[0], axis=0)

    def write(self, name, content, **options):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content)
        if isinstance(content, Image.Image):
            content.save(path, **options)
        elif isinstance(content, dict | list):
            path.write_text(json.dumps(content))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def pairs(self, *masks, folder="", suffix=".png"):
        for index, mask in enumerate(masks):
            size = np.asarray(mask).shape[:2]
            self.write(f"./{folder}/images/{index}.png", self.image(size))
            self.write(f"./{folder}/masks/{index}{suffix}", mask)

    def png(self, array):
        buffer = io.BytesIO()
        Image.fromarray(array).save(buffer, "png")
        return buffer.getvalue()

    def config(self, folder="", **settings):
        return DataConfig(path=str(self.root / folder), **settings)

    def train(self, folder="", *, longest_side=640, **settings):
        config = self.config(folder, **settings)
        return data.prepare_training(config, longest_side=longest_side)

    def read(self, folder="", schema=None, **settings):
        config = self.config(folder, **{"split": "all"} | settings)
        return data.open_for_evaluation(config, schema)

    def assert_same(self, first, second):
        assert first.schema.classes == second.schema.classes
        both = (sorted(each.examples, key=lambda example: example.name) for each in (first, second))
        for one, other in zip(*both, strict=True):
            assert (one.name, one.image.dtype) == (other.name, other.image.dtype)
            for field in ("image", "mask", "valid"):
                np.testing.assert_array_equal(getattr(one, field), getattr(other, field))

    def assert_survives_conversion(self, **settings):
        for to in ("folder", "tfrecord", "array_record"):
            jaxseg.convert(self.root, to, self.root.parent / to, config=self.config(**settings))
            self.assert_same(self.read(**settings), self.read(self.root.parent / to))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "set").mkdir()
    return Workshop(tmp_path / "set")
