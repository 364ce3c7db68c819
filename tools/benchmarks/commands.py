"""`jaxseg predict` and `evaluate` beside a plain smp script, from process start to exit.

Both sides get the same weights and files. The floor counts only the network.
"""

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Options, Row
from benchmarks.workloads import FILES, UNET, Workload, floor_seconds, run, select, write_pairs

_FRAME = 480, 360
_RASTER = 2688  # Four tiles of 768 that overlap by 128, so that both sides cut the same ones.
_SCRIPT = Path(__file__).parent / "sides/script.py"
_ROUNDS = 3


def rows(options: Options) -> Iterator[Row]:
    for workload in select([UNET], options):
        with tempfile.TemporaryDirectory() as folder:
            yield from _Bench(workload, Path(folder)).rows()


class _Bench:
    def __init__(self, workload: Workload, folder: Path) -> None:
        self._workload, self._folder = workload, folder
        run("inputs.write_models", workload, folder)
        run("inputs.write_raster", workload, folder / "raster.tif", _RASTER)
        write_pairs(folder / "frames", *_FRAME)

    def rows(self) -> Iterator[Row]:
        frame, size = _FRAME[0] * _FRAME[1], "{}x{}".format(*_FRAME)
        one, folder = "frames/images/0.png", "frames/images"
        yield self._row(f"predict, one {size} file, cold cache", frame, "predict", one, rounds=1)
        yield self._row(f"predict, one {size} file", frame, "predict", one)
        yield self._row(f"predict, {FILES} such files", FILES * frame, "predict", folder)
        yield self._row(f"evaluate, {FILES} such pairs", FILES * frame, "evaluate", "frames")

        work = f"predict, GeoTIFF of {_RASTER}x{_RASTER}"
        self._ours("raster", "raster.tif")  # Fills the cache.
        ours, peer = self._ours("raster", "raster.tif"), self._peer("raster", "raster.tif")
        yield Row(work, ours["seconds"], peer["seconds"], "smp script", self._floor(16 * 768**2))
        yield Row(
            "its peak memory", ours["bytes"] / 1e9, peer["bytes"] / 1e9, "smp script", unit="GB"
        )

    def _row(self, work: str, pixels: int, job: str, source: str, rounds: int = _ROUNDS) -> Row:
        pairs = [(self._ours(job, source), self._peer(job, source)) for _ in range(rounds)]
        if job == "evaluate":
            found = [json.loads(side["printed"])["pixel_accuracy"] for side in pairs[0]]
            assert abs(found[0] - found[1]) < 0.01, f"The two sides disagree: {found}"
        ours, peer = (
            statistics.median(it["seconds"] for it in side) for side in zip(*pairs, strict=True)
        )
        return Row(work, ours, peer, "smp script", self._floor(pixels))

    def _floor(self, pixels: int) -> float:
        return floor_seconds(self._workload)["image"] * pixels / self._workload.side**2

    def _ours(self, job: str, source: str) -> dict:
        if job == "evaluate":
            return self._timed("-m", "jaxseg.main", job, "run", "--data", source, "--json")
        words = "predict", "run", "--input", source, "--out", "out", "--no-overlays"
        return self._timed("-m", "jaxseg.main", *words)

    def _peer(self, job: str, source: str) -> dict:
        return self._timed(str(_SCRIPT), job, "smp", source, "out")

    def _timed(self, *words: str) -> dict:
        shutil.rmtree(self._folder / "out", ignore_errors=True)
        command, cache = [sys.executable, *words], self._folder / "cache"
        return run("process.timed", self._workload, command, self._folder, cache=cache)
