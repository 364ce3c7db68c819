"""Reading a data set with each format's own library, on all cores: reading.py JOB FOLDER."""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np


def decode(root: Path) -> None:
    """Keeps nothing, so it is a floor as well as a peer."""
    _on_all_cores(lambda path: _read(path).shape, root.glob("*/*.*"))
    if (root / "coco.json").exists():
        _draw_coco(root / "coco.json")


def inspect(root: Path) -> None:
    def count(image: Path) -> np.ndarray:
        mask = _read(root / "masks" / image.name)
        assert _read(image).shape[:2] == mask.shape
        return cv2.calcHist([mask], [0], None, [256], [0, 256]).astype(np.int64)

    print(sum(_on_all_cores(count, root.glob("images/*"))))


def convert(root: Path) -> None:
    def write(image: Path) -> None:
        mask = _read(root / "masks" / image.name)
        assert _read(image).shape[:2] == mask.shape
        shutil.copyfile(image, f"out/images/{image.name}")
        cv2.imwrite(f"out/masks/{image.name}", mask)

    for role in ("images", "masks"):
        os.makedirs(f"out/{role}")
    _on_all_cores(write, root.glob("images/*"))


def _read(path: Path) -> np.ndarray:
    if path.suffix == ".tif":
        import tifffile

        return tifffile.imread(path)
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def _draw_coco(path: Path) -> None:
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(path)

    def draw(image: dict[str, Any]) -> None:
        mask = np.zeros((image["height"], image["width"]), np.uint8, order="F")
        for each in coco.imgToAnns[image["id"]]:
            np.copyto(mask, each["category_id"], where=coco.annToMask(each).view(bool))

    _on_all_cores(draw, coco.imgs.values())


def _on_all_cores(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


if __name__ == "__main__":
    {"inspect": inspect, "convert": convert}[sys.argv[1]](Path(sys.argv[2]))
