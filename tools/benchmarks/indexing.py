"""Reading data sets: the first pass, `inspect` and `convert`, and indexing a large folder."""

import functools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.timing import Row, median_seconds

_SCRIPT = Path(__file__).parent / "sides/reading.py"
_ROUNDS = 3
_FILES = 100_000


def rows() -> Iterator[Row]:
    from benchmarks.sides import data_sets

    for work, write in data_sets.KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "set")
            write(root)
            yield first_pass(work, root)
            if write is data_sets.png_frames:
                yield later_epoch(work, root)
                yield from commands(work, root)
    with tempfile.TemporaryDirectory() as folder:
        data_sets.empty_files(Path(folder), _FILES)
        yield from indexing(folder, _FILES)


def first_pass(work: str, root: Path) -> Row:
    from benchmarks.sides import reading

    ours = median_seconds(lambda: _prepare(root), _ROUNDS)
    peer = median_seconds(lambda: reading.decode(root), _ROUNDS)
    return Row(f"decode, check and cache {work}", ours, peer, "decoding alone, in threads")


def later_epoch(work: str, root: Path) -> Row:
    train = _prepare(root).train
    return Row(f"a later epoch of {work}", median_seconds(lambda: [it.name for it in train]))


def _prepare(root: Path) -> Any:
    from jaxseg.config import DataConfig
    from jaxseg.data import prepare_training

    config = DataConfig(path=str(root), resize="none", validation_share=0)
    return prepare_training(config, longest_side=1280)


def commands(work: str, root: Path) -> Iterator[Row]:
    """From process start to exit. The script checks nothing and draws no contact sheet."""

    def run(*words: object) -> None:
        shutil.rmtree(root.parent / "out", ignore_errors=True)
        command = [sys.executable, *map(str, words)]
        subprocess.run(command, cwd=root.parent, capture_output=True, check=True)

    for name, options in {"inspect": (), "convert": ("--to", "folder", "--out", "out")}.items():
        ours, peer = (
            median_seconds(functools.partial(run, *words), _ROUNDS)
            for words in (("-m", "jaxseg.main", name, root, *options), (_SCRIPT, name, root))
        )
        yield Row(f"jaxseg {name} on {work}", ours, peer, "OpenCV script, in threads")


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
