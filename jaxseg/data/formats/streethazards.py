"""The TFDS builder that downloads StreetHazards and stores it as ArrayRecord."""

import contextlib
import logging
import os
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from typing import Any

import requests
import tensorflow_datasets as tfds
from tqdm.auto import tqdm

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import Item
from jaxseg.data.formats.benchmarks import read_streethazards
from jaxseg.data.formats.listing import list_tree
from jaxseg.errors import UserError

logger = logging.getLogger(__name__)

HOME = "https://people.eecs.berkeley.edu/~hendrycks"
ARCHIVES = ("streethazards_train.tar", "streethazards_test.tar")
_SECONDS_TO_ANSWER = 20


class Streethazards(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, base_url: str = HOME, **options: Any) -> None:
        self.urls = [f"{base_url.rstrip('/')}/{archive}" for archive in ARCHIVES]
        super().__init__(file_format="array_record", **options)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="Simulated road scenes, with unknown objects in the test split.",
            features=tfds.features.FeaturesDict(
                {
                    "image": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
                    "mask": tfds.features.Image(shape=(None, None, 1), encoding_format="png"),
                }
            ),
            supervised_keys=("image", "mask"),
            homepage="https://github.com/hendrycks/anomaly-seg",
            citation=(
                "Hendrycks et al., Scaling Out-of-Distribution Detection for Real-World Settings"
            ),
            metadata=tfds.core.MetadataDict(),  # Each split's image names, in order.
            disable_shuffling=True,
        )

    def download_and_prepare(self, **options: Any) -> None:
        os.makedirs(self.data_dir_root, exist_ok=True)
        with tempfile.TemporaryDirectory(".unpacked", dir=self.data_dir_root) as self._scratch:
            super().download_and_prepare(**options)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        splits: dict[str, list[Item]] = {}
        for url, archive in zip(self.urls, dl_manager.download(self.urls), strict=True):
            folder = _unpack(archive, tempfile.mkdtemp(dir=self._scratch))
            catalogue = read_streethazards(list_tree(folder), DataConfig())
            if catalogue is None:
                raise UserError(f"{url} does not hold StreetHazards.")
            splits |= catalogue.splits
        self.info.metadata.update(
            {split: [item.name for item in items] for split, items in splits.items()}
        )
        return {split: self._generate_examples(items) for split, items in splits.items()}

    def _generate_examples(self, items: list[Item]) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, item in enumerate(items):
            yield index, {"image": item.file, "mask": item.label_file}


def _unpack(archive: os.PathLike[str], folder: str) -> str:
    """TFDS's own extractor needs TensorFlow."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, tqdm(tar, "Unpacking", unit=" files", leave=False), filter="data")
    return folder


def prepare(data_folder: str, mirror: str | None) -> str:
    """Returns the prepared data set's folder."""
    builder = Streethazards(base_url=mirror or HOME, data_dir=data_folder)
    try:
        # TFDS would retry for minutes, and has no time limit.
        requests.get(builder.urls[0], stream=True, timeout=_SECONDS_TO_ANSWER).close()
        logger.info("Downloading StreetHazards, about 10 GB, into %s.", data_folder)
        with contextlib.redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except (requests.RequestException, tfds.download.DownloadError) as error:
        raise UserError(
            f"Could not download {builder.urls[0]} ({type(error).__name__}).\nUnpack "
            f"{' and '.join(ARCHIVES)} into one folder and pass --data FOLDER, or pass "
            "--config.data.mirror=URL."
        ) from error
    except tarfile.TarError as error:
        raise UserError(
            f"A StreetHazards archive is damaged. Delete {data_folder}/downloads and try again."
        ) from error
    return os.fspath(builder.data_dir)
