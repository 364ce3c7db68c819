import functools
import http.server
import socket
import tarfile
import threading

import numpy as np
import pytest
from etils import epath

import jaxseg
from jaxseg import data
from jaxseg.config import DataConfig
from jaxseg.data.formats import records
from jaxseg.data.formats.record_files import write_records
from jaxseg.errors import UserError


@pytest.mark.parametrize("seed", range(8))
def test_data_round_trips_through_every_format(shop, seed):
    random = shop.random = np.random.default_rng(seed)
    count, bands = [2, 3, 20, 300][seed % 4], random.choice([1, 3, 4, 6])
    dtype = [np.uint8, np.uint16, np.float32][seed % 3]

    def pair():
        size = random.integers(8, 20, 2)
        image = shop.image(size, bands).astype(dtype)
        image[0, 0] = np.nan if dtype == np.float32 else 1
        return image, random.integers(-1, count, size)

    source = {"train": [pair(), pair()], "val": [pair()], "unlabelled": [pair()[0]]}
    config = DataConfig(classes=tuple(f"{n}, é" for n in range(count)), split="all")
    original, path = data.open_for_evaluation(config, None, source=source), None
    for to in random.permutation(["folder", "tfrecord", "array_record"]):
        given = {} if path else {"config": config, "source": source}
        counts = jaxseg.convert(path, str(to), path := shop.root / to, **given)
        assert counts == {"train": 2, "validation": 1, "unlabelled": 1}
        shop.assert_same(original, shop.read(to))


def test_convert_never_overwrites_and_leaves_nothing_when_it_fails(shop):
    shop.pairs(shop.stripes([0, 1]), folder="a")
    with pytest.raises(UserError, match="exists already"):
        jaxseg.convert(shop.root / "a", "folder", shop.root / "a")
    with pytest.raises(UserError, match="another size"):
        jaxseg.write_tfrecord([(shop.image(), np.zeros((2, 2)))], shop.root / "b.tfrecord")
    assert [path.name for path in shop.root.iterdir()] == ["a"]


def test_grain_reads_what_write_tfrecord_writes(shop):
    import grain

    image, mask = shop.image(), shop.stripes([0, 255])
    jaxseg.write_tfrecord([(image, mask)] * 2, shop.root / "a.tfrecord", classes=["soil", "crop"])
    written = list(grain.experimental.TFRecordIterDataset(str(shop.root / "a.tfrecord")))
    assert [records.parse(record)["width"] for record in written] == [[16], [16]]
    read = shop.read("a.tfrecord")
    assert read.schema.classes == ("soil", "crop")
    np.testing.assert_array_equal(read.examples[1].image, image)
    np.testing.assert_array_equal(read.examples[1].mask, mask // 255)


@pytest.mark.parametrize("mask_type", [np.uint8, np.int32, np.float32, np.int64])
def test_records_of_raw_pixels(shop, mask_type):
    image, mask = shop.image(), shop.stripes([0, 1, 2])
    features = {
        "height": 12,
        "width": 16,
        "image_raw": image.tobytes(),
        "mask_raw": mask.astype(mask_type).tobytes(),
    }
    write_records(epath.Path(shop.root / "a.tfrecords"), [records.serialise(features)], "tfrecord")
    example = shop.read().examples[0]
    np.testing.assert_array_equal(example.image, image)
    np.testing.assert_array_equal(example.mask, mask)


def test_any_damage_to_a_tfrecord_is_an_error_that_names_it(shop):
    path = shop.root / "a.tfrecord"
    jaxseg.write_tfrecord([(shop.image((4, 4)), shop.stripes([0, 1], (4, 4)))], path)
    sound = path.read_bytes()
    for place in range(len(sound)):
        flipped = sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :]
        path.write_bytes(flipped if place % 3 else sound[:place])
        with pytest.raises(UserError, match=r"a\.tfrecord"):
            shop.read("a.tfrecord")


@pytest.fixture
def tfds_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "tfds"


def test_streethazards_downloads_through_its_builder(shop, tfds_folder, capfd):
    for part, splits in {
        "train": {"train": "training/t1-3", "validation": "validation/t4"},
        "test": {"test": "test/t5"},
    }.items():
        for split, town in splits.items():
            entries = [
                {"fpath_img": f"images/{town}/{n}.png", "fpath_segm": f"annotations/{town}/{n}.png"}
                for n in range(2)
            ]
            shop.write(f"tree/{part}/{split}.odgt", entries)
            for entry in entries:
                shop.write(f"tree/{part}/{entry['fpath_img']}", shop.image(bands=4))
                shop.write(
                    f"tree/{part}/{entry['fpath_segm']}",
                    shop.stripes([1, 14 if part == "test" else 13]),
                )
        with tarfile.open(shop.root / f"streethazards_{part}.tar", "w") as archive:
            archive.add(shop.root / "tree" / part, part)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=shop.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        config = DataConfig(
            path="tfds:streethazards", mirror=f"http://127.0.0.1:{server.server_port}", split="all"
        )
        try:
            downloaded = data.open_for_evaluation(config, None)
        finally:
            server.shutdown()
    shop.assert_same(downloaded, shop.read("tree"))
    printed = capfd.readouterr()
    assert "Dl Size" in printed.err and not printed.out
    prepared = data.prepare_training(config, longest_side=64)  # The server is gone.
    assert len(prepared.schema.classes) == 13
    assert np.unique(prepared.test[0].mask).tolist() == [data.ANOMALY, 0]


def test_offline_it_says_what_to_pass_instead(tfds_folder):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = DataConfig(
            path="tfds:streethazards", mirror=f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        with pytest.raises(UserError, match="--data FOLDER"):
            data.prepare_training(config, longest_side=64)


@pytest.mark.parametrize("kind", ["image", "tensor"])
def test_any_prepared_tfds_set(shop, tfds_folder, kind):
    import tensorflow_datasets as tfds

    image, mask = shop.image(), shop.stripes([0, 1])
    features = {"image": tfds.features.Image(), "segmentation_mask": tfds.features.Image()}
    example = {"image": shop.png(image), "segmentation_mask": shop.png(mask)}
    if kind == "tensor":
        example = {"image": image, "segmentation_mask": mask}
        features = {
            name: tfds.features.Tensor(shape=each.shape, dtype=np.uint8)
            for name, each in example.items()
        }

    class Fields(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.2.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, example

    local = tfds.download.DownloadConfig(try_download_gcs=False)
    Fields(data_dir=tfds_folder, file_format="array_record").download_and_prepare(
        download_config=local
    )
    read = data.open_for_evaluation(DataConfig(path="tfds:fields"), None).examples[0]
    np.testing.assert_array_equal(read.image, image)
    np.testing.assert_array_equal(read.mask, mask)
    with pytest.raises(UserError, match="No prepared TFDS data set 'other'"):
        data.open_for_evaluation(DataConfig(path="tfds:other"), None)
