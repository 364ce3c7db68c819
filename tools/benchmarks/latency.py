"""Predicting one image, from an array on the host to its mask on the host."""

from collections.abc import Iterator

from benchmarks.timing import Options, Row
from benchmarks.workloads import HEADLINE, Workload, floor_seconds, race, select


def rows(options: Options) -> Iterator[Row]:
    return map(latency_row, select(HEADLINE, options))


def latency_row(workload: Workload) -> Row:
    ours, peer = (1e3 * it for it in race(workload, ("ours.predict",), ("peer.predict",)))
    floor = 1e3 * floor_seconds(workload)["image"]
    return Row(f"One image, {workload}", ours, peer, workload.peer_name, floor, "ms")
