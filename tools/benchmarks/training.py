"""Training end to end from 1280×720 PNG files: start-up, a step, and waiting for input."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Options, Row
from benchmarks.workloads import (
    DEEPLAB,
    UNET,
    Workload,
    floor_seconds,
    race,
    run,
    select,
    write_pairs,
)

SIDES = ("ours", "peer")


def rows(options: Options) -> Iterator[Row]:
    for workload in select((UNET, DEEPLAB), options):
        with tempfile.TemporaryDirectory() as folder:
            data, cache = write_pairs(Path(folder, "data"), 1280, 720), Path(folder, "cache")
            yield from _rows(workload, data, cache)


def _rows(workload: Workload, data: Path, cache: Path) -> Iterator[Row]:
    def start_up(side: str) -> float:
        started = time.time()
        return run(f"{side}.first_step", workload, data, cache=cache) - started

    name = workload.peer_name
    for state in ("cold", "warm"):
        yield Row(f"First step, {state} cache, {workload}", *map(start_up, SIDES), name)
    ours, peer = race(workload, ("ours.train", data), ("peer.train", data), cache=cache)
    floor = floor_seconds(workload)["step"]
    yield Row(f"Step from files, {workload}", ours["seconds"], peer["seconds"], name, floor)
    waiting = 100 * ours["waiting"], 100 * peer["waiting"]
    yield Row(f"Waiting for input, {workload}", *waiting, name, unit="%")
