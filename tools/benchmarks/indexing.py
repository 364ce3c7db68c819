"""Indexing a large folder, and reading a data set in its first epoch and in later ones."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from benchmarks.timing import Row, median_seconds

FRAMES = 64


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from reading(Path(folder))
    for files in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder), files)
            yield from indexing(folder, files)


def fill(root: Path, files: int) -> None:
    """Indexing opens no file, so links to empty ones will do."""
    for site in range(files // 2000):
        for kind, suffix in (("images", ".jpg"), ("masks", "_mask.png")):
            folder = root / kind / f"site{site}"
            folder.mkdir(parents=True)
            (folder / f"0{suffix}").touch()
            for number in range(1, 1000):
                os.link(f"{folder}/0{suffix}", f"{folder}/{number}{suffix}")


def indexing(folder: str, files: int) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        ours, floor, megabytes = fresh.submit(index, folder, files).result()
    yield Row(f"index and pair {files:,} files (floor: os.walk)", ours, floor=floor, unit="CPU s")
    yield Row(f"memory added by indexing {files:,} files", megabytes, unit="MB")


def index(folder: str, files: int) -> tuple[float, float, float]:
    import psutil

    from jaxseg.config import DataConfig
    from jaxseg.data.formats import open_catalogue

    start = time.process_time()
    sum(1 for _ in os.walk(folder))
    walked, before = time.process_time(), psutil.Process().memory_info().rss
    catalogue = open_catalogue(DataConfig(path=folder))
    done, after = time.process_time(), psutil.Process().memory_info().rss
    assert len(catalogue.labelled()) == files // 2
    return done - walked, walked - start, (after - before) / 1e6


def reading(root: Path) -> Iterator[Row]:
    import cv2
    import numpy as np

    from jaxseg.config import DataConfig
    from jaxseg.data import prepare_training

    random = np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "masks").mkdir()
    for number in range(FRAMES):
        coarse = random.integers(0, 240, (45, 80, 3), np.uint8)
        image = cv2.resize(coarse, (1280, 720)) + random.integers(0, 8, (720, 1280, 3), np.uint8)
        mask = cv2.resize(coarse[..., 0] // 20, (1280, 720), interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(f"{root}/images/{number}.png", image)
        cv2.imwrite(f"{root}/masks/{number}.png", mask)

    def decode_all() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda path: cv2.imread(str(path), -1).shape, root.glob("*/*.png")))

    config = DataConfig(path=str(root), resize="none", validation_share=0)
    peer, work = median_seconds(decode_all, 3), f"{FRAMES} PNG pairs of 1280x720"
    first = median_seconds(lambda: prepare_training(config, longest_side=1280), 3)
    yield Row(f"decode, check and cache {work}", first, peer, "OpenCV decoding alone, in threads")
    train = prepare_training(config, longest_side=1280).train
    later = median_seconds(lambda: [example.name for example in train], 3)
    yield Row(f"a later epoch of {work}", later, peer, "OpenCV decoding alone, in threads")
