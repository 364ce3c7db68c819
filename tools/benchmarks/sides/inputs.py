"""What both sides of a benchmark start from."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
import torch

import jaxseg
from benchmarks.sides.peer import network
from benchmarks.workloads import Workload


def write_models(workload: Workload, folder: Path) -> None:
    """One untrained network, as the folders `smp` and `run`."""
    torch.manual_seed(0)
    network(workload).save_pretrained(str(folder / "smp"))
    jaxseg.import_run(folder / "smp", folder / "run", mean=[128] * 3, std=[64] * 3)


def write_raster(_: Workload, file: Path, side: int) -> None:
    """Smooth colours with grain, tiled and compressed as a cloud-optimised GeoTIFF is."""
    rng = np.random.default_rng(0)
    colours = cv2.resize(rng.integers(30, 215, (side // 64, side // 64, 3), np.uint8), (side, side))
    pixels = colours + rng.integers(0, 8, colours.shape, np.uint8)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_600_000)}
    storage = {"dtype": "uint8", "nodata": 0, "tiled": True, "compress": "deflate"}
    with rasterio.open(file, "w", "GTiff", side, side, 3, **place, **storage) as raster:
        raster.write(np.moveaxis(pixels, -1, 0))
