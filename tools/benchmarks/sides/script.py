"""What a user of smp would write: script.py predict|evaluate|raster MODEL INPUT OUT.

It imports nothing of jaxseg's or the benchmark's, and does not compile, since its start counts.
"""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch import Tensor

DEVICE = "cuda" if os.environ.get("JAX_PLATFORMS") == "cuda" else "cpu"
DTYPE, BATCH = (torch.bfloat16, 16) if DEVICE == "cuda" else (torch.float32, 1)
TILE, OVERLAP = 768, 128


class Items(torch.utils.data.Dataset):
    def __init__(self, read: Callable, keys: Sequence) -> None:
        self.read, self.keys = read, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> object:
        return self.read(self.keys[index])


def batches(read: Callable, keys: Sequence) -> torch.utils.data.DataLoader:
    workers = len(os.sched_getaffinity(0)) if len(keys) > 1 else 0
    return torch.utils.data.DataLoader(
        Items(read, keys), BATCH, num_workers=workers, pin_memory=DEVICE == "cuda"
    )


def load(folder: str | Path) -> torch.nn.Module:
    with contextlib.redirect_stdout(sys.stderr):
        model = smp.from_pretrained(str(folder)).eval()
    return model.to(DEVICE, DTYPE, memory_format=torch.channels_last)


def logits_of(model: torch.nn.Module, images: Tensor) -> Tensor:
    return model((images.to(DEVICE).permute(0, 3, 1, 2).to(DTYPE) - 128) / 64)


def masks_of(model: torch.nn.Module, images: Tensor) -> Tensor:
    return logits_of(model, images).argmax(1).byte()


def read_image(file: Path) -> np.ndarray:
    return cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)


def predict(model: torch.nn.Module, source: Path, out: Path) -> None:
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    with ThreadPoolExecutor() as writers:
        for names, images in batches(lambda file: (file.name, read_image(file)), files):
            for name, mask in zip(names, masks_of(model, images).cpu().numpy(), strict=True):
                writers.submit(cv2.imwrite, str(out / name), mask)


def evaluate(model: torch.nn.Module, source: Path, _: Path) -> None:
    def read_pair(file: Path) -> tuple[np.ndarray, np.ndarray]:
        return read_image(file), cv2.imread(str(source / "masks" / file.name), cv2.IMREAD_GRAYSCALE)

    classes = model.segmentation_head[0].out_channels
    counts = torch.zeros(classes**2, dtype=torch.long, device=DEVICE)
    for images, truth in batches(read_pair, sorted((source / "images").iterdir())):
        pairs = truth.to(DEVICE).long() * classes + masks_of(model, images)
        counts += torch.bincount(pairs.ravel(), minlength=classes**2)
    confusion = counts.reshape(classes, classes)
    hits = confusion.diagonal()
    iou = hits / (confusion.sum(0) + confusion.sum(1) - hits)
    accuracy = hits.sum() / confusion.sum()
    print(json.dumps({"miou": iou.nanmean().item(), "pixel_accuracy": accuracy.item()}))


def raster(model: torch.nn.Module, source: Path, out: Path) -> None:
    """Keeps the middle of each tile, which is less work than blending them."""
    import rasterio
    from rasterio.windows import Window

    def read_tile(corner: tuple[int, int]) -> tuple[Tensor, np.ndarray]:
        with rasterio.open(source) as file:
            pixels = file.read(window=Window(*corner, TILE, TILE))
        return torch.tensor(corner), np.ascontiguousarray(np.moveaxis(pixels, 0, -1))

    with rasterio.open(source) as file:
        profile = file.profile | {"count": 1, "nodata": 255}
    starts = (range(0, profile[it] - OVERLAP, TILE - OVERLAP) for it in ("width", "height"))
    with rasterio.open(out / source.name, "w", **profile) as file:
        for corners, tiles in batches(read_tile, list(itertools.product(*starts))):
            masks = masks_of(model, tiles).cpu().numpy()
            for (left, top), mask in zip(corners.tolist(), masks, strict=True):
                across, down = (OVERLAP // 2 * (it > 0) for it in (left, top))
                window = Window(left + across, top + down, TILE - across, TILE - down)
                file.write(mask[down:, across:], 1, window=window)


if __name__ == "__main__":
    job, model, source, out = sys.argv[1:]
    Path(out).mkdir()
    torch.backends.cudnn.benchmark = True
    with torch.inference_mode():
        globals()[job](load(model), Path(source), Path(out))
