"""The train step on data that is already on the device, and peak memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Options, Row
from benchmarks.workloads import HEADLINE, Workload, floor_seconds, race, select, write_pairs


def rows(options: Options) -> Iterator[Row]:
    for workload in select(HEADLINE, options):
        yield from step_rows(workload)


def step_rows(workload: Workload) -> tuple[Row, Row]:
    with tempfile.TemporaryDirectory() as folder:
        data = write_pairs(Path(folder), workload.side, workload.side)
        ours, peer = race(workload, ("ours.train", data), ("peer.train", None))
    name, floor = workload.peer_name, floor_seconds(workload)["step"]
    return (
        Row(f"Train step, {workload}", ours["seconds"], peer["seconds"], name, floor),
        Row(f"Peak memory, {workload}", ours["bytes"] / 1e9, peer["bytes"] / 1e9, name, unit="GB"),
    )
