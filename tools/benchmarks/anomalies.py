"""Anomaly maps of one frame, from an array on the host to maps on the host.

The peer is smp with pytorch-ood for the scores of logits, and with transformers' DINOv2 and a
matrix product for `knn`. Both sides download facebook/dinov2-small.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Options, Row
from benchmarks.workloads import UNET, floor_seconds, race, rates, run, select

FRAME, GRID = (360, 480), (39, 52)
"""In pixels, and in the patches that DINOv2 gets of it."""
BANK = 16, 1024, 384


def rows(options: Options) -> Iterator[Row]:
    for workload in select([UNET], options):
        with tempfile.TemporaryDirectory() as folder:
            run("inputs.write_models", workload, Path(folder))
            jobs = ("our_scores.seconds", "peer_scores.seconds")
            ours, peer = race(workload, *((job, Path(folder)) for job in jobs))
        flop_rate, _ = rates(workload.gpu)
        network = floor_seconds(workload)["image"] * FRAME[0] * FRAME[1] / workload.side**2
        patches, (parts, size, width) = GRID[0] * GRID[1], BANK
        search = 2 * patches * parts * size * width / flop_rate
        # Each of twelve blocks has weights of 12 squares of the width, and two products to attend.
        dinov2 = 12 * 2 * patches * width * (12 * width + 2 * patches) / flop_rate
        for job, work, peer_name, floor in (
            ("logits", "A 480x360 frame with four scores of logits", "smp, pytorch-ood", network),
            ("knn", "The same with knn", "smp, transformers", network + dinov2 + search),
            ("search", "Its neighbour search", "PyTorch or scikit-learn", search),
        ):
            yield Row(work, 1e3 * ours[job], 1e3 * peer[job], peer_name, 1e3 * floor, "ms")
