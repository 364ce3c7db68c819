"""`jaxseg predict` and `evaluate` beside a plain smp script, from process start to exit.

Both sides get the same weights and files, and take turns. The floor counts only the network.
"""

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.timing import Options, Row
from benchmarks.workloads import FILES, UNET, Workload, floor_seconds, run, select, write_pairs

_FRAME = 480, 360
_RASTER, _TILES = 2688, 16  # Tiles of 768 that overlap by 128 fit it, so both sides cut alike.
_SCRIPT = Path(__file__).parent / "sides/script.py"
_PEER = "smp script"


def rows(options: Options) -> Iterator[Row]:
    for workload in select([UNET], options):
        with tempfile.TemporaryDirectory() as folder:
            yield from _rows(workload, Path(folder))


def _rows(workload: Workload, folder: Path) -> Iterator[Row]:
    run("inputs.write_models", workload, folder)
    run("inputs.write_raster", workload, folder / "raster.tif", _RASTER)
    write_pairs(folder / "frames", *_FRAME)
    frame, one = _FRAME[0] * _FRAME[1], "frames/images/0.png"
    # The first call of each size compiles, which a median of three leaves out.
    for work, job, source, pixels, rounds in (
        ("predict, one 480x360 file, cold cache", "predict", one, frame, 1),
        ("predict, one 480x360 file", "predict", one, frame, 3),
        (f"predict, {FILES} such files", "predict", "frames/images", FILES * frame, 3),
        (f"evaluate, {FILES} such pairs", "evaluate", "frames", FILES * frame, 3),
        (f"predict, a GeoTIFF of {_RASTER}x{_RASTER}", "raster", "raster.tif", _TILES * 768**2, 3),
    ):
        pairs = [_both_sides(workload, folder, job, source) for _ in range(rounds)]
        floor = floor_seconds(workload)["image"] * pixels / workload.side**2
        yield Row(work, *_medians(pairs, "seconds"), _PEER, floor)
        if job == "raster":
            yield Row("its peak memory", *_medians(pairs, "gigabytes"), _PEER, unit="GB")


def _both_sides(workload: Workload, folder: Path, job: str, source: str) -> list[dict[str, Any]]:
    ours = ["predict", "run", "--input", source, "--out", "out", "--no-overlays"]
    if job == "evaluate":
        ours = ["evaluate", "run", "--data", source, "--json"]
    found = []
    for words in (["-m", "jaxseg.main", *ours], [str(_SCRIPT), job, "smp", source, "out"]):
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [sys.executable, *words]
        found.append(run("process.timed", workload, command, folder, cache=folder / "cache"))
    if job == "evaluate":
        accuracies = [json.loads(it["printed"])["pixel_accuracy"] for it in found]
        assert max(accuracies) - min(accuracies) < 0.01, f"The sides disagree: {accuracies}"
    return found


def _medians(pairs: list[list[dict[str, Any]]], figure: str) -> list[float]:
    return [statistics.median(it[figure] for it in side) for side in zip(*pairs, strict=True)]
