"""Generated data sets of the kinds that users bring."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

_CLASSES = 12
_FRAME = 1280, 720


def _pairs(root: Path, count: int, size: tuple[int, int]) -> Iterator[tuple]:
    """Each one's number, image and mask. The grain makes images decode like photos."""
    random = np.random.default_rng(0)
    for role in ("images", "masks"):
        (root / role).mkdir(parents=True)
    grain = random.integers(0, 8, (*size[::-1], 3), np.uint8)
    for number in range(count):
        coarse = random.integers(0, 240, (size[1] // 16, size[0] // 16, 3), np.uint8)
        mask = cv2.resize(coarse[..., 0] % _CLASSES, size, interpolation=cv2.INTER_NEAREST)
        yield number, cv2.resize(coarse, size) + grain, mask


def png_frames(root: Path, count: int = 64, size: tuple[int, int] = _FRAME) -> None:
    for number, image, mask in _pairs(root, count, size):
        cv2.imwrite(f"{root}/images/{number}.png", image)
        cv2.imwrite(f"{root}/masks/{number}.png", mask)


def colour_masks(root: Path) -> None:
    colours = np.random.default_rng(0).integers(0, 256, (_CLASSES, 3), np.uint8)
    for number, image, mask in _pairs(root, 32, _FRAME):
        cv2.imwrite(f"{root}/images/{number}.jpg", image)
        cv2.imwrite(f"{root}/masks/{number}.png", colours.take(mask, axis=0))


def coco_polygons(root: Path) -> None:
    random, images, annotations = np.random.default_rng(0), [], []
    circle = np.exp(2j * np.pi * np.arange(30) / 30).view(float).reshape(-1, 2)
    for number, image, _ in _pairs(root, 32, _FRAME):
        cv2.imwrite(f"{root}/images/{number}.jpg", image)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 1280, "height": 720})
        for centre in random.uniform(100, np.subtract(_FRAME, 100), (20, 2)):
            outline = (centre + circle * random.uniform(40, 100, (30, 1))).ravel().tolist()
            ids = {"id": len(annotations), "category_id": len(annotations) % _CLASSES + 1}
            annotations.append(ids | {"image_id": number, "segmentation": [outline]})
    categories = [{"id": number + 1, "name": f"kind {number}"} for number in range(_CLASSES)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "coco.json").write_text(json.dumps(content))


def deep_chips(root: Path) -> None:
    for number, image, mask in _pairs(root, 32, (512, 512)):
        bands = np.dstack([image, image[..., :2]]).astype(np.uint16) * 40
        _write_tiffs(root, number, bands, mask, photometric="minisblack", planarconfig="contig")


def striped_raster(root: Path) -> None:
    for number, image, mask in _pairs(root, 1, (10_000, 2048)):
        _write_tiffs(root, number, image, mask)


def _write_tiffs(root: Path, name: int, image: np.ndarray, mask: np.ndarray, **layout: str) -> None:
    deflate = {"compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(f"{root}/images/{name}.tif", image, **deflate, **layout)
    tifffile.imwrite(f"{root}/masks/{name}.tif", mask, **deflate)


def empty_files(root: Path, files: int) -> None:
    """Indexing opens no file, so links to empty ones will do."""
    for site in range(files // 2000):
        for kind, suffix in (("images", ".jpg"), ("masks", "_mask.png")):
            folder = root / kind / f"site{site}"
            folder.mkdir(parents=True)
            (folder / f"0{suffix}").touch()
            for number in range(1, 1000):
                os.link(f"{folder}/0{suffix}", f"{folder}/{number}{suffix}")


KINDS = {
    "64 PNG pairs of 1280x720": png_frames,
    "32 such JPEGs with colour masks": colour_masks,
    "32 such JPEGs with 20 COCO polygons each": coco_polygons,
    "32 TIFFs of 512x512 with five 16-bit bands": deep_chips,
    "1,000 PNG pairs of 64x64": lambda root: png_frames(root, 1000, (64, 64)),
    "a striped TIFF of 10000x2048": striped_raster,
}
